"""`snapshot()`: the whole state at a glance, in a fixed number of queries."""

from statistics import median
from typing import Any

from django.db.models import Count

from django_leases import checks, conf, db
from django_leases.models import WAITERS, Action, Cluster, State
from django_leases.protocol import schedules
from django_leases.status import health, routines, scopes

SAMPLE = 500


@checks.migrated
def snapshot(*, most_scopes: int = 500, most_lines: int = 200_000) -> dict[str, Any]:
    """It lists `most_scopes` scopes at most, and counts their waiters over `most_lines` lines at most."""
    now = db.now()
    census = scopes.Census.take(most_lines)
    leased = Action.with_callers.filter(expires_at__isnull=False, func="")
    callers = dict(leased.values_list("state").annotate(Count("pk")))
    cutoff = now - conf.settings().stranded_after
    actions = {
        "scheduled": scopes.count(State.SCHEDULED),
        "waiting": max(0, census.waiting - callers.get(State.WAITING, 0)),
        "deferred": scopes.count(State.DEFERRED),
        "running": max(0, scopes.count(State.RUNNING) - callers.get(State.RUNNING, 0)),
        "failed": scopes.count(State.FAILED),
        "stranded": Action.with_callers.filter(state__in=WAITERS, since__lt=cutoff).count(),
    }
    clusters = list(Cluster.objects.filter(expires_at__gt=now).order_by("started_at"))
    facts = health.Facts(now, clusters, census.scopes(now, most_scopes), actions, routines.counts(now))
    return {
        "health": health.assess(facts),
        "scopes": facts.scopes,
        "scopes_capped": len(facts.scopes) == most_scopes,
        "scope_waiting_capped": census.capped,
        "actions": actions,
        "waiters": _waiters(actions["waiting"] + actions["deferred"]),
        "leases": {"held": callers.get(State.RUNNING, 0), "waiting": callers.get(State.WAITING, 0)},
        "unknown_functions": [{"func": func, "waiting": n} for func, n in census.unknown_functions().items()],
        "routines": facts.routines,
        "schedules": {"duplicated": len(schedules.duplicates())},
        "clusters": [_cluster(cluster, now) for cluster in clusters],
    }


def _waiters(pending: int) -> dict[str, Any]:
    by_state = (Action.objects.filter(state=state).order_by("since", "pk") for state in WAITERS)
    rows = sorted(row for actions in by_state for row in actions.values_list("since", "pk", "generation")[:SAMPLE])
    generations = [generation for *_, generation in rows[:SAMPLE]]
    middle = median(generations) if generations else None
    return {
        "pending": pending,
        "sampled": len(generations),
        "sample_capped": pending > SAMPLE,
        "generation_median": middle if middle is None or middle % 1 else int(middle),
        "generation_max": max(generations, default=None),
    }


def _cluster(cluster: Cluster, now: float) -> dict[str, Any]:
    return {
        **{name: getattr(cluster, name) for name in ("id", "queue", "host", "pid", "workers", "idle", "deaf")},
        "up_seconds": round(max(0, now - cluster.started_at)),
        "seen_seconds_ago": round(max(0, now - cluster.seen_at), 1),
    }
