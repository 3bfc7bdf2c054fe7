"""The first condition that applies, and what to do about it."""

import shlex
from typing import NamedTuple, TypedDict

from django.utils.translation import gettext as _

from django_leases import conf, db, lines, values
from django_leases.db import Statement
from django_leases.models import Action, Bell, Cluster, State
from django_leases.protocol.choose import FIRST_LINES
from django_leases.protocol.ledger import Block, Ledger, Reason
from django_leases.status import why
from django_leases.status.scopes import ScopeStatus

# `worker_status --check` fails on these.
UNHEALTHY = ("no_workers", "starved", "duplicate_chains", "stranded")
CONDITIONS = (*UNHEALTHY, "short_of_workers", "saturated", "ok")
# Workers that know a function take it well within this long.
UNKNOWN_AFTER = 3
# Idle workers take what could run well within this long.
STALLED_AFTER = 10

FIRST_HEADS = Statement(f"SELECT l.head, l.turn FROM {FIRST_LINES}")


class Health(TypedDict):
    condition: str
    advice: str


class Facts(NamedTuple):
    now: float
    clusters: list[Cluster]
    scopes: list[ScopeStatus]
    actions: dict[str, int]
    routines: dict[str, int]


def assess(facts: Facts) -> Health:
    condition, advice = _assess(facts)
    return {"condition": condition, "advice": advice}


def _assess(facts: Facts) -> tuple[str, str]:
    if not facts.clusters:
        return "no_workers", _("No cluster has been heard from lately. Start one: python manage.py qcluster")
    turns = dict(db.execute(FIRST_HEADS).rows)
    firsts = Action.objects.filter(pk__in=turns).only("state", "line", "amounts", "func").order_by("pk")
    heads = [(action, turns[action.pk]) for action in firsts if action.state == State.WAITING]
    ledger = Ledger.read((scope for action, _turn in heads for scope in action.scopes), facts.now)
    could_run = [(action, facts.now - turn / 1e6) for action, turn in heads if not ledger.blocks(action.needs)]
    for action, waited in could_run:
        clusters = [cluster for cluster in facts.clusters if cluster.queue == action.queue]
        if advice := _starvation(action, waited, clusters) or _stall(action, waited, clusters, ledger):
            return "starved", advice
    if number := facts.routines["duplicate_chains"]:
        advice = _("Routines with more than one chain: %s. To collapse them now: python manage.py leases reconcile")
        return "duplicate_chains", advice % number
    if number := facts.actions["stranded"]:
        advice = _(
            "Actions that have waited for more than %(age)s: %(number)s. They will still run. "
            "To see what holds one up: python manage.py leases why ID"
        )
        return "stranded", advice % {"number": number, "age": values.span(conf.settings().stranded_after)}
    for action, _waited in could_run:
        if not any(cluster.idle for cluster in facts.clusters if cluster.queue == action.queue):
            advice = _(
                "Slots are free, but every worker of the queue %s is busy. "
                "Raise Q_CLUSTER['workers'], or start another cluster."
            )
            return "short_of_workers", advice % action.queue
    if facts.actions["waiting"] or any(scope["waiting"] for scope in facts.scopes):
        return "saturated", _bottleneck(
            facts, [block for action, _turn in heads for block in _blocks(ledger, action)], ledger
        )
    if facts.actions["deferred"]:
        return "saturated", _("Actions are deferred, and will run when their delays end. There is nothing to do.")
    return "ok", _("Nothing is waiting.")


def _blocks(ledger: Ledger, action: Action) -> list[tuple[Block, int]]:
    return [(block, action.needs[block.scope]) for block in ledger.blocks(action.needs)]


def _starvation(action: Action, waited: float, clusters: list[Cluster]) -> str | None:
    if not clusters:
        advice = _("Work waits for the queue %(queue)s, which has no cluster. Start one: %(command)s")
        return advice % {"queue": action.queue, "command": why.start_command(action.queue)}
    has_listeners = any(cluster.idle and not cluster.deaf for cluster in clusters)
    if not has_listeners and (deaf := next((cluster for cluster in clusters if cluster.deaf), None)):
        advice = _("The cluster on %(host)s (pid %(pid)s) is alive, but its idle workers take no messages. Restart it.")
        return advice % {"host": deaf.host, "pid": deaf.pid}
    if has_listeners and lines.is_apart(action.line) and waited > UNKNOWN_AFTER:
        advice = _(
            "No running cluster has the function %s. Restart the clusters with code that has it in an installed "
            "app's tasks module, or cancel its actions."
        )
        return advice % str(action.func)
    return None


def _stall(action: Action, waited: float, clusters: list[Cluster], ledger: Ledger) -> str | None:
    """Nothing records when a slot came free, so this rules out each way in which it may just have done so."""
    lately = ledger.now - STALLED_AFTER
    accounts = [ledger[scope] for scope in action.scopes]
    if (
        waited < STALLED_AFTER
        or not any(cluster.idle and cluster.started_at < lately for cluster in clusters)
        or any(a.held or a.cooldown_until > lately or (a.limit and a.limit.rate) for a in accounts)
        or Bell.objects.filter(queue=action.queue, rung_at__gt=lately).exists()
    ):
        return None
    advice = _(
        "Action %s could run, and idle workers have not taken it. "
        "Restart the clusters if LEASES has changed since they started, and otherwise read their logs."
    )
    return advice % str(action.pk)


def _bottleneck(facts: Facts, blocks: list[tuple[Block, int]], ledger: Ledger) -> str:
    # Parked lines have no head in the race, so the busiest scopes are asked too.
    busiest = [scope["name"] for scope in facts.scopes[:20] if scope["waiting"]]
    ledger.load(busiest)
    blocks += [(block, 1) for name in busiest for block in ledger.blocks({name: 1})]
    if not blocks:
        return _("Work is starting, or is waiting for its turn.")
    block, amount = min(blocks, key=lambda pair: busiest.index(pair[0].scope) if pair[0].scope in busiest else 99)
    remedies = {
        Reason.PAUSED: _("To let it go on: python manage.py leases resume %(scope)s"),
        Reason.COOLDOWN: _("It will resume by itself."),
        Reason.UNDECLARED: _("Declare it, or: python manage.py leases cancel --scope %(scope)s"),
    }
    remedy = remedies.get(block.reason) or _("If it can take more: python manage.py leases limit %(scope)s LIMIT")
    sentence = why.blocked(block, amount, ledger).sentence
    scope = (block.reason is Reason.PAUSED and why.paused_as(block.scope)) or block.scope
    return f"{_('Work waits because %s.') % sentence} {remedy % {'scope': shlex.quote(scope)}}"
