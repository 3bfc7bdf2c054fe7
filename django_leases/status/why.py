"""Why an action is where it is, in a sentence."""

import shlex
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from django.utils.translation import gettext as _

from django_leases import conf, db, engine, lines, values
from django_leases.exceptions import LeaseTimeout
from django_leases.limits import Limit
from django_leases.models import Action, Cluster, LeaseSlot, Line, Scope, State
from django_leases.protocol.ledger import Block, Ledger, Reason


class Why(NamedTuple):
    # A `Reason`; or unknown_function, no_cluster, in_line or next; or, if it is not waiting, its state.
    reason: str
    sentence: str
    scope: str | None = None  # the one that blocks it


def duration(seconds: float) -> str:
    """A measured time in its two largest units: "4.2 s", "4 min 58 s", "1 d 2 h"."""
    if (seconds := min(max(0, seconds), values.MAX_SECONDS)) < 9.95:
        return f"{seconds:.1f} s"
    minutes, second = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "min"), (second, "s")]
    largest = [*dropwhile(lambda part: not part[0], parts)][:2]
    return " ".join(f"{number} {unit}" for number, unit in largest if number)


def start_command(queue: str) -> str:
    """Not `qcluster --name`: django-q2 has read its settings by the time it sees that."""
    name = "" if queue == engine.DEFAULT_QUEUE else f"Q_CLUSTER_NAME={shlex.quote(queue)} "
    return f"{name}python manage.py qcluster"


def blocked(block: Block, amount: int, ledger: Ledger) -> Why:
    account = ledger[block.scope]
    limit = account.limit or Limit()
    sentences = {
        Reason.UNDECLARED: _("%(scope)s is not declared in LEASES['LIMITS']"),
        Reason.OVERSIZE: _("it needs %(amount)s of %(scope)s, which has only %(limit)s"),
        Reason.PAUSED: _("%(scope)s is paused"),
        Reason.COOLDOWN: _("%(scope)s is paused for a cooldown, for %(wait)s more"),
        Reason.FULL: _("%(scope)s is full, %(held)s/%(slots)s")
        if amount == 1
        else _("%(scope)s is too full for %(amount)s more, %(held)s/%(slots)s"),
        Reason.RATE: _("%(scope)s is at its rate of %(rate)s, for %(wait)s more"),
        Reason.SAVED: _("%(scope)s is being saved for an earlier waiter"),
    }
    facts = {"scope": block.scope, "amount": amount, "limit": limit, "held": account.held, **limit.as_dict()}
    facts["wait"] = duration((block.until or 0) - ledger.now)
    return Why(block.reason.value, sentences[block.reason] % facts, block.scope)


def paused_as(scope: str) -> str | None:
    """The name to resume: the scope's own, or that of a pattern which matches it."""
    paused = Scope.objects.filter(name__in=[scope, *conf.entries(scope)], paused=True)
    return max(paused.values_list("name", flat=True), key=len, default=None)


def holders(scope: str, most: int = 50) -> list[Action]:
    slots = LeaseSlot.objects.filter(scope=scope).values("action")
    return list(Action.with_callers.filter(pk__in=slots).order_by("token")[:most])


def timed_out(needs: lines.Needs, timeout: float) -> LeaseTimeout:
    ledger = Ledger.read(needs, db.now())
    blocks = ledger.blocks(needs)
    causes = [blocked(block, needs[block.scope], ledger).sentence for block in blocks] or ["others are ahead in line"]
    wait = max((block.until - ledger.now for block in blocks if block.until), default=1)
    return LeaseTimeout(f"No lease within {values.span(timeout)}: {'; '.join(causes)}.", wait)


def explain(actions: Sequence[Action]) -> list[Why]:
    """One answer for each action, in four queries however many there are."""
    now = db.now()
    waiting = [action for action in actions if action.state == State.WAITING]
    ledger = Ledger.read((scope for action in waiting for scope in action.scopes), now)
    heads = dict(Line.objects.filter(name__in={action.line for action in waiting}).values_list("name", "head"))
    queues = set(Cluster.objects.filter(expires_at__gt=now).values_list("queue", flat=True))

    def of(action: Action) -> Why:
        if action.state != State.WAITING:
            return Why(action.state, _not_waiting(action, now))
        if blocks := ledger.blocks(needs := action.needs):
            return blocked(blocks[0], needs[blocks[0].scope], ledger)
        if action.func and action.queue not in queues:
            return Why("no_cluster", _("no cluster is running for the queue %s") % action.queue)
        if lines.is_apart(action.line):
            return Why("unknown_function", _("it waits for a worker whose code has %s") % action.func)
        if heads.get(action.line, action.pk) != action.pk:
            return Why("in_line", _("it is behind action %s in its line") % heads[action.line])
        return Why("next", _("it is first in its line, and waits for a worker or for its turn"))

    return [of(action) for action in actions]


def _not_waiting(action: Action, now: float) -> str:
    facts = {"wait": duration((action.admit_at or 0) - now), "note": action.note, "holder": action.holder}
    if action.state == State.RUNNING and action.stop:
        return _("it is being stopped on %(holder)s (%(why)s)") % {**facts, "why": action.get_stop_display()}
    sentences: dict[str, str] = {
        State.SCHEDULED: _("it is scheduled, and due in %(wait)s"),
        State.DEFERRED: _("it is deferred for %(wait)s more: %(note)s"),
        State.RUNNING: _("it is running on %(holder)s"),
        State.SUCCEEDED: _("it has succeeded"),
        State.FAILED: _("it has failed: %(note)s"),
        State.CANCELLED: _("it was cancelled: %(note)s"),
    }
    return sentences[action.state] % facts
