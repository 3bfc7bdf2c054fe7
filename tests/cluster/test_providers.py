"""Providers and tenants."""

import io
import time

from django.core.management import call_command

from tests.app.tasks import defer_once, work
from tests.cluster.support import backlog, scope_status, succeeded
from tests.harness import peak, wait_until


def test_a_tenants_backlog_does_not_delay_another_tenants_first_actions(site, journal):
    site.cluster()
    backlog("a", 100, ["one:shared", "tenant:a"], gate="go")
    journal.started()
    backlog("b", 2, ["one:shared", "tenant:b"])
    journal.open("go")
    next_four = journal.started(count=5)[1:5]
    assert {"b0000", "b0001"} <= {run.label for run in next_four}


def test_an_action_that_needs_two_busy_scopes_starts_within_five_seconds(site, journal):
    backlog("a", 1000, ["one:a"], seconds=0.05)
    backlog("b", 1000, ["one:b"], seconds=0.05)
    site.cluster(workers=3)
    journal.started("a", 2), journal.started("b", 2)
    work.enqueue("needs both", ["one:a", "one:b"], seconds=0.05)
    enqueued = time.monotonic()
    [both] = journal.ended("needs both")
    assert both.started - enqueued < 5
    assert peak([both, *journal.runs("a")]) == peak([both, *journal.runs("b")]) == 1


def test_a_rate_holds_in_every_window_over_four_processes(site, journal):
    site.configure(LEASES={"LIMITS": {"metered": "5/2s"}})
    for cluster in [site.cluster(), site.cluster()]:
        cluster.ready()
    enqueued = time.monotonic()
    backlog("job", 12, ["metered"], seconds=0.1)
    starts = [run.started for run in journal.ended(count=12)]
    # A body starts a moment after its grant, so the sixth is compared with a time known to precede the first.
    assert starts[5] - enqueued >= 2
    assert starts[10] - enqueued >= 4
    assert min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) > 1.5


def test_tokens_beyond_the_rate_wait_for_the_window(site, journal):
    site.configure(LEASES={"LIMITS": {"tokens:*": "1000/2s"}})
    site.cluster(workers=3).ready()
    enqueued = time.monotonic()
    backlog("job", 3, {"tokens:a": 400})
    first, second, third = journal.ended(count=3)
    assert third.started - enqueued >= 2
    assert second.started - first.started < third.started - second.started


def test_a_cooldown_holds_one_provider_for_everyone_then_ends_by_itself(site, journal):
    site.cluster()
    limited = defer_once.enqueue("limited", ["provider:a"], 3, pause="provider:a")
    [refused] = journal.ended()
    wait_until(lambda: scope_status("provider:a").get("paused"))
    held_up = work.enqueue("held up", ["provider:a"])
    call_command("leases", "why", held_up.id, stdout=(why := io.StringIO()))
    assert "provider:a" in why.getvalue()
    assert succeeded(work.enqueue("elsewhere", ["provider:b"]))
    assert succeeded(held_up)
    assert succeeded(limited)
    _, elsewhere, *resumed = journal.runs()
    assert elsewhere.label == "elsewhere"
    assert min(run.started for run in resumed) - refused.ended >= 3
