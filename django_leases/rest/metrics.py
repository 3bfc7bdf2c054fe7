"""Prometheus metrics. They are read from the database at each scrape, so any one host gives the whole picture."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from rest_framework.request import Request

from django_leases import conf
from django_leases.limits import Rate
from django_leases.rest.endpoint import operation
from django_leases.rest.status import VIEW_ALL, Status, bounded_snapshot
from django_leases.status.health import CONDITIONS, UNHEALTHY
from django_leases.status.scopes import ScopeStatus

OF_SCOPES = {
    "held": "Slots that are held.",
    "limit": "Slots that the scope has.",
    "waiting": "Waiters that need the scope.",
    "oldest_wait_seconds": "How long its oldest waiter has been due.",
    "paused": "1 during a pause or a cooldown.",
    "rate_used": "Units charged in the rate's current window.",
    "rate_limit": "Units that the rate allows in a window.",
    "rate_window_seconds": "The length of the rate's window.",
}


def _gauge(name: str, about: str, value: float | None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"django_leases_{name}", about, value)


def _gauges(name: str, about: str, label: str, found: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"django_leases_{name}", about, labels=[label])
    for key, value in found.items():
        family.add_metric([key], value)
    return family


def _of_scopes(scopes: list[ScopeStatus]) -> Iterator[GaugeMetricFamily]:
    families = {
        key: GaugeMetricFamily(f"django_leases_scope_{key}", about, labels=["scope", "entry"])
        for key, about in OF_SCOPES.items()
    }
    for scope in scopes:
        facts = {**scope, "oldest_wait_seconds": scope["oldest_wait_seconds"] or 0}
        if scope["rate"]:
            rate = Rate.parse(scope["rate"])
            facts |= {"rate_limit": rate.units, "rate_window_seconds": rate.window}
        entry = next(iter(conf.entries(scope["name"])), "")
        for key, family in families.items():
            if isinstance(value := facts.get(key), int | float):
                family.add_metric([scope["name"], entry], value)
    return iter(families.values())


@dataclass(frozen=True, slots=True)
class Collector:
    status: Status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self.status
        condition, actions, routines = status["health"]["condition"], {**status["actions"]}, status["routines"]
        yield _gauge("healthy", "0 when `worker_status --check` would fail.", condition not in UNHEALTHY)
        yield _gauges(
            "condition", "1 for the condition that applies.", "condition", {c: c == condition for c in CONDITIONS}
        )
        yield _gauge("stranded_actions", "Waiters older than STRANDED_AFTER.", actions.pop("stranded"))
        yield _gauges("actions", "Actions that are unfinished or have failed.", "state", actions)
        unknown = sum(function["waiting"] for function in status["unknown_functions"])
        yield _gauge("unknown_function_actions", "Waiters whose function a worker has not found.", unknown)
        generation = status["waiters"]["generation_max"] or 0
        yield _gauge("waiter_generation_max", "The highest generation among the earliest 500 waiters.", generation)
        yield _gauges("callers", "Callers of lease() and of this API.", "state", status["leases"])
        yield from _of_scopes(status["scopes"])
        yield _gauge("scopes_capped", "1 when some scopes may have been left out.", status["scopes_capped"])
        capped = status["scope_waiting_capped"]
        yield _gauge("scope_waiting_capped", "1 when the counts of waiters by scope are lower bounds.", capped)
        yield _gauges("routines", "Routines.", "state", {state: routines[state] for state in ("active", "paused")})
        yield _gauge("overdue_routines", "Active routines whose tick is late.", routines["overdue"])
        yield _gauge("duplicate_chains", "Routines with more than one chain.", routines["duplicate_chains"])
        duplicated = status["schedules"]["duplicated"]
        yield _gauge("duplicate_schedules", "Groups of django-q2 schedules that do the same thing.", duplicated)
        clusters, workers, idle = Counter[str](), Counter[str](), Counter[str]()
        for cluster in status["clusters"]:
            clusters[cluster["queue"]] += 1
            workers[cluster["queue"]] += cluster["workers"]
            idle[cluster["queue"]] += cluster["idle"]
        yield _gauges("clusters", "Clusters that have been heard from lately.", "queue", clusters)
        yield _gauges("workers", "Their workers.", "queue", workers)
        yield _gauges("idle_workers", "Their workers that have nothing to run.", "queue", idle)


@operation(*VIEW_ALL)
def get_metrics(request: Request) -> Annotated[HttpResponse, "text/plain"]:
    """The status, in Prometheus's text format."""
    return HttpResponse(generate_latest(Collector(bounded_snapshot())), content_type=CONTENT_TYPE_PLAIN_0_0_4)
