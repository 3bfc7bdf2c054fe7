"""Bodies that overrun or misbehave."""

from tests.app.models import Document
from tests.app.tasks import (
    MISCHIEF,
    misbehave,
    patient,
    swallow_timeout,
    time_out,
    time_out_async,
    work,
    write_document,
)
from tests.cluster.support import cause, finished, succeeded, wait_until_drained


def test_two_attempts_that_time_out_fail_with_no_slot_held(site, journal):
    site.cluster(workers=1)
    assert "timeout" in cause(time_out.enqueue("job", ["one:a"])).lower()
    assert len(journal.runs()) == 2
    wait_until_drained()


def test_async_and_stubborn_bodies_are_stopped_at_their_timeout_before_the_next_starts(site, journal):
    site.cluster(workers=3)
    overrunning = {"async": time_out_async, "stubborn": swallow_timeout}
    results = [task.enqueue(kind, [f"one:{kind}"]) for kind, task in overrunning.items()]
    journal.started(count=2)
    waiters = [work.enqueue(f"{kind} waiter", [f"one:{kind}"]) for kind in overrunning]
    assert all("timeout" in cause(result).lower() for result in results)
    assert all(map(succeeded, waiters))
    for kind in overrunning:
        assert journal.labels(kind) == [kind, f"{kind} waiter"]
        assert journal.peak(kind) == 1


def test_the_clusters_timeout_is_the_default_and_an_actions_own_may_be_longer(site, journal):
    site.cluster(Q_CLUSTER={"timeout": 1})
    long = patient.enqueue("long", ["one:a"], 4.5)  # django-q2 kills 3 s after its timeout
    plain = work.enqueue("plain", gate="never")
    assert "timeout" in cause(plain).lower()
    assert succeeded(long)
    assert sorted(journal.labels()) == ["long", "plain"]


def test_misbehaving_bodies_end_with_a_cause_and_do_not_harm_the_next_action(site, journal):
    bad, good = {}, {}
    for name in MISCHIEF:
        bad[name] = misbehave.enqueue(name, ["one:a"])
        good[name] = write_document.enqueue(f"after {name}", ["one:a"])
    site.cluster(workers=1)

    assert [name for name in good if not succeeded(good[name])] == []
    assert sorted(Document.objects.values_list("title", flat=True)) == sorted(f"after {name}" for name in good)
    assert len(journal.runs()) == 2 * len(MISCHIEF)
    assert succeeded(bad["closed connection"])
    assert succeeded(bad["dropped connection"])
    causes = {
        "open transaction": "transaction",
        "autocommit off": "transaction",
        "broken transaction": "transaction",
        "exit": "SystemExit",
        "not JSON": "cannot be stored as JSON",
        "huge": "bytes",
        "NUL": "after",
    }
    for name, expected in causes.items():
        assert expected in cause(finished(bad[name])), name
    wait_until_drained()
