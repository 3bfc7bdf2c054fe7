"""What operators do. Each commits with the caller's transaction, and none takes the turnstile inside it."""

from collections.abc import Callable, Collection
from typing import Any

from django.db import IntegrityError
from django.db.models import Case, F, QuerySet, When

from django_leases import conf, db, values
from django_leases.exceptions import InvalidInput, NotFound
from django_leases.limits import Limit
from django_leases.models import PENDING, Action, Scope, State, Stop, needing
from django_leases.protocol import arrive, release
from django_leases.protocol.claim import wake_after_commit
from django_leases.protocol.ledger import Ledger

BATCH = 1000


def set_limit(scope: str, limit: object) -> None:
    """Overrides the limit of a scope or a pattern, on every host, until it is reset.

    Slots alone leave its rate as it is, and a rate alone leaves its slots.
    """
    db.write_first()
    current = Ledger.read([conf.declared(scope)])[scope].limit
    _set(scope, override=values.to_json(Limit.parse(limit, over=current).as_dict(), "limit"))


def reset_limit(scope: str) -> None:
    """Returns to the limit in the settings."""
    _set(scope, override="")


def pause(scope: str) -> None:
    """Lets nothing more start in a scope or a pattern. What is running goes on."""
    _set(scope, paused=True)


def resume(scope: str) -> None:
    """Ends a pause, and a cooldown too."""
    _set(scope, paused=False, cooldown_until=0)


@db.retrying
def _set(scope: str, **changes: object) -> None:
    db.execute(release.ADD_SCOPE, name=conf.declared(scope))
    Scope.objects.filter(name=scope).update(**changes)
    wake_after_commit([scope])


def cancel(action_id: int | str | None = None, *, scope: str | None = None) -> int:
    """Cancels an action, or all that need a scope, and returns how many.

    A running body is interrupted, and keeps its slots until it has stopped. Clearing a scope's backlog spares
    the ticks that are not due yet.
    """
    actions = _select(action_id, scope)
    if scope:
        actions = actions.exclude(tip=True, state=State.SCHEDULED)
    # A line may be parked for a head that has now gone, with room for the next.
    unpark = ["*"] if scope else get(action_id).scopes
    return _change(actions.filter(state__in=[*PENDING, State.RUNNING]), _cancel, unpark)


def _cancel(actions: QuerySet[Action]) -> int:
    # Locked, so that none slips between the two statements by starting or deferring.
    list(actions.select_for_update().values_list("pk"))
    return cancel_pending(actions, "Cancelled.") + actions.filter(state=State.RUNNING).update(stop=Stop.CANCEL)


def cancel_pending(actions: QuerySet[Action], note: str) -> int:
    return actions.filter(state__in=PENDING).update(
        # A waiter may be the arrival that tells its line of many more. MySQL assigns in this order.
        admit_at=Case(When(state=State.WAITING, then=F("admit_at"))),
        state=State.CANCELLED,
        since=db.now(),
        unique_lock=None,
        note=note,
    )


def retry(action_id: int | str | None = None, *, scope: str | None = None) -> int:
    """Puts a failed or cancelled action back in line with its retries renewed, and returns how many.

    For one action it also ends a deferral. For a scope it takes only the failed ones.
    """
    actions = _select(action_id, scope)
    states = [State.FAILED] if scope else [State.FAILED, State.CANCELLED]
    retried = _change(actions.filter(state__in=states), _retry)
    if not scope and not retried:
        if twin := _twin(actions.filter(state__in=states).first()):
            raise InvalidInput(f"Action {twin.pk} has the same unique key, and is unfinished.", "id")
        retried = _change(actions.filter(state=State.DEFERRED), lambda rows: rows.update(admit_at=db.now()))
    return retried


def _retry(actions: QuerySet[Action]) -> int:
    now = db.now()
    anew: dict[str, Any] = {"state": State.WAITING, "generation": F("generation") + 1, "since": now, "admit_at": now}
    anew |= {"failures": 0, "crashes": 0, "deferrals": 0, "stranded": False, "stop": "", "note": ""}
    anew |= {"chain": None, "tip": False}  # a tick leaves its chain, and is like `run_now`
    retried = actions.filter(unique_key="").update(**anew)
    for pk, func, key in actions.exclude(unique_key="").values_list("pk", "func", "unique_key"):
        try:
            with db.atomic():
                retried += actions.filter(pk=pk).update(unique_lock=arrive.unique_lock(func, key), **anew)
        except IntegrityError:
            continue  # its key has been enqueued again since
    return retried


def _twin(action: Action | None) -> Action | None:
    lock = action and arrive.unique_lock(action.func, action.unique_key)
    return Action.objects.filter(unique_lock=lock).first() if lock else None


@db.retrying
def revoke(token: int | str) -> int:
    """Stops renewing a lease. Its slots return when its holder has stopped, or when it expires."""
    token = values.count(token, "token", most=values.MAX_ID)
    leases = Action.with_callers.filter(state=State.RUNNING, token=token)
    if not leases.filter(stop="").update(stop=Stop.REVOKE) and not leases.exists():
        raise NotFound(f"No lease has the token {token}. It may have been released.", "token")
    return 1


def get(action_id: object) -> Action:
    pk = values.count(action_id, "id", most=values.MAX_ID)
    if action := Action.objects.filter(pk=pk).first():
        return action
    raise NotFound(f"No action has the id {pk}.", "id")


def _select(action_id: object, scope: str | None) -> QuerySet[Action]:
    if (action_id is None) == (scope is None):
        raise InvalidInput("Give either an action's id or scope=, and not both.", "id")
    if scope is None:
        return Action.objects.filter(pk=get(action_id).pk)
    actions = Action.objects.filter(needing(values.name(scope, "scope")))
    # A scope that the settings no longer declare can still be cleared.
    if (not conf.entries(scope) or "*" in scope) and not actions.exists():
        conf.declared(scope)
        raise InvalidInput(f"{scope!r} is a pattern. Name one scope.", "scope")
    return actions


def _change(
    actions: QuerySet[Action], transition: Callable[[QuerySet[Action]], int], unpark: Collection[str] = ()
) -> int:
    """Applies a transition in short transactions, so that a million rows stall nobody."""

    @db.retrying
    def change(ids: list[int]) -> int:
        with db.atomic():
            return transition(actions.filter(pk__in=ids))

    changed, after = 0, 0
    while ids := list(actions.filter(pk__gt=after).order_by("pk").values_list("pk", flat=True)[:BATCH]):
        changed += change(ids)
        after = ids[-1]
    if changed:
        wake_after_commit(unpark)
    return changed
