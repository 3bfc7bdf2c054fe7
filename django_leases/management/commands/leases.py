import shlex
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.utils import timezone

from django_leases import conf, db
from django_leases.exceptions import InvalidInput
from django_leases.management import terminal
from django_leases.models import RoutineWatermark, State
from django_leases.protocol import control, registration, schedules
from django_leases.protocol.ledger import Ledger
from django_leases.status import routines, why

type Subcommand = Callable[..., Iterator[str]]


class Command(terminal.Command):
    help = "Changes limits, actions and routines, and says why an action waits."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(required=True, metavar="SUBCOMMAND")

        def add(name: str, run: Subcommand, subject: str = "") -> ArgumentParser:
            sub: ArgumentParser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
            sub.set_defaults(run=run)
            if subject:  # not named for what it is: call_command would then refuse the option scope=
                sub.add_argument("subject", nargs=1, metavar=subject.upper())
            # Django's own options, so that they may also come last.
            for option in "--settings", "--pythonpath":
                sub.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            for option in "--traceback", "--no-color", "--skip-checks":
                sub.add_argument(option, action="store_true", default=SUPPRESS, help=SUPPRESS)
            return sub

        add("limit", limit, "scope").add_argument(
            "limit", nargs="*", metavar="LIMIT", help='slots, a rate or both, as in 4 50/m; or "unlimited"'
        )
        add("reset", reset, "scope")
        add("pause", pause, "scope")
        add("resume", resume, "scope")
        for sub in add("cancel", cancel), add("retry", retry):
            sub.add_argument("id", nargs="?", metavar="ID")
            sub.add_argument("--scope", help="in place of an id")
        add("revoke", revoke, "token")
        add("why", explain, "id")
        add("routines", list_routines)
        add("run-now", run_now, "name")
        add("pause-routine", pause_routine, "name")
        add("resume-routine", resume_routine, "name")
        sub = add("reconcile", reconcile)
        sub.add_argument("--dry-run", action="store_true", help="only say what would change")
        sub.add_argument("--schedules", action="store_true", help="also delete django-q2's duplicate schedules")

    def handle(self, *, run: Subcommand, subject: Sequence[str] = (), **options: Any) -> None:
        for line in run(*subject, **options):
            self.say(line)


def limit(scope: str, limit: list[str], **options: Any) -> Iterator[str]:
    """Shows the limit of a scope or a pattern, or overrides it until it is reset."""
    if limit:
        control.set_limit(scope, " ".join(limit))
    account = Ledger.read([conf.declared(scope)])[scope]
    yield f"{scope}: {account.limit}, {'until it is reset' if account.overridden else 'as in the settings'}."


def reset(scope: str, **options: Any) -> Iterator[str]:
    """Returns a scope to its limit in the settings."""
    control.reset_limit(scope)
    yield from limit(scope, [])


def pause(scope: str, **options: Any) -> Iterator[str]:
    """Lets nothing more start in a scope or a pattern."""
    control.pause(scope)
    yield f"{scope} is paused. What is running goes on."
    if "*" in scope and scope not in conf.settings().patterns:
        yield f"It was taken as one scope's name. The patterns are: {', '.join(conf.settings().patterns)}."


def resume(scope: str, **options: Any) -> Iterator[str]:
    """Ends a scope's pause or cooldown."""
    control.resume(scope)
    if pattern := why.paused_as(scope):
        yield f"{scope} is still paused. To let it go on: leases resume {shlex.quote(pattern)}"
    else:
        yield f"{scope} is resumed."


def cancel(id: str | None, scope: str | None, **options: Any) -> Iterator[str]:
    """Cancels an action, or all that need a scope."""
    yield _changed(control.cancel(id, scope=scope), "cancelled", id)


def retry(id: str | None, scope: str | None, **options: Any) -> Iterator[str]:
    """Puts an action back in line, or all the failed ones that need a scope."""
    yield _changed(control.retry(id, scope=scope), "retried", id)


def _changed(number: int, verb: str, action_id: str | None) -> str:
    if action_id is not None and not number:
        (reason,) = why.explain([control.get(action_id)])
        raise InvalidInput(f"Action {action_id} cannot be {verb}: {reason.sentence.rstrip('.')}.")
    return f"{verb.capitalize()} {number} action{'s' * (number != 1)}."


def revoke(token: str, **options: Any) -> Iterator[str]:
    """Takes a lease back from its holder."""
    control.revoke(token)
    yield "Revoked. Its slots return when its holder has stopped, or when it expires."


def explain(id: str, **options: Any) -> Iterator[str]:
    """Says why an action is where it is."""
    action = control.get(id)
    (reason,) = why.explain([action])
    yield f"Action {action.pk}, {action.func}: {reason.sentence.rstrip('.')}."
    if action.state == State.RUNNING:
        yield f"Its lease has the token {action.token}."
    if reason.scope and (holders := why.holders(reason.scope)):
        yield ""
        now = db.now()
        rows = [
            (holder, holder.holder, why.duration(now - (holder.started_at or now)), holder.token) for holder in holders
        ]
        yield from terminal.table(["HELD BY", "ON", "FOR", "TOKEN"], rows)


def list_routines(**options: Any) -> Iterator[str]:
    """Lists the routines, with their last and next ticks."""
    if not (found := routines.describe(RoutineWatermark.objects.order_by("name"))):
        yield "No routine is registered. A cluster registers them when it starts, and so does: leases reconcile"
        return
    rows = []
    for routine in found:
        notes = [note for note in ("paused", "running", "overdue") if routine.get(note)]
        notes += [f"{routine['chains']} chains"] * (routine["chains"] > 1)
        ticks = _time(routine["last_tick"]), _time(routine["next_tick"])
        rows.append((routine["name"], routine["schedule"], *ticks, ", ".join(notes)))
    yield from terminal.table(["ROUTINE", "SCHEDULE", "LAST TICK", "NEXT TICK", "NOTE"], rows)


def _time(when: datetime | None) -> str | None:
    if when and timezone.is_aware(when):
        when = timezone.localtime(when)
    return f"{when:%Y-%m-%d %H:%M:%S %Z}".strip() if when else None


def run_now(name: str, **options: Any) -> Iterator[str]:
    """Enqueues one run of a routine besides its ticks."""
    yield f"Enqueued action {registration.run_now(name)}."


def pause_routine(name: str, **options: Any) -> Iterator[str]:
    """Stops a routine's ticks until it is resumed."""
    registration.pause_routine(name)
    yield f"{name} is paused."


def resume_routine(name: str, **options: Any) -> Iterator[str]:
    """Lets a paused routine tick again."""
    registration.resume_routine(name)
    yield f"{name} is resumed."


def reconcile(dry_run: bool, **options: Any) -> Iterator[str]:
    """Registers this code's routines, removes those that have left it, and mends their chains."""
    report = registration.reconcile(dry_run=dry_run, since=db.now())
    changes = [
        *(f"declared {name}" for name in report.declared),
        *(f"restored {name}" for name in report.restored),
        *(f"collapsed {name}, cancelling {', '.join(map(str, ids))}" for name, ids in report.collapsed.items()),
        *(f"removed {name}" for name in report.removed),
    ]
    groups, left = schedules.duplicates(), []
    if options["schedules"] and not dry_run:
        schedules.collapse([kept.pk for kept, *_ in groups])
    for kept, *rest in groups:
        ids = ", ".join(str(schedule.pk) for schedule in rest)
        if options["schedules"]:
            changes.append(f"collapsed django-q2's schedules for {kept.func}, keeping {kept.pk} and deleting {ids}")
        else:
            left.append(
                f"django-q2's schedule {kept.pk} for {kept.func} has duplicates: {ids}. --schedules deletes them."
            )
    yield from [f"Would have {change}." if dry_run else f"{change[0].upper()}{change[1:]}." for change in changes]
    yield from left if changes else ["Nothing to change.", *left]
    if report.broken:
        raise InvalidInput(" ".join(f"{name} cannot tick: {cause}" for name, cause in report.broken.items()))
