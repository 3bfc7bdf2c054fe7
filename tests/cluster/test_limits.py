import io
import json
from itertools import pairwise, product

from django.core.management import call_command

from django_leases import set_limit
from tests.app.tasks import summarize, unique_work, work
from tests.cluster.support import backlog, in_scope, scope_status, wait_until_drained
from tests.harness import peak, stays, wait_until


def worker_status(*arguments):
    call_command("worker_status", *arguments, stdout=(output := io.StringIO()))
    return output.getvalue()


def test_status_follows_a_backlog_of_791_as_its_limit_is_raised(site, journal):
    backlog("job", 791, gate="never")
    site.cluster(workers=11).ready()
    for limit in [3, 10]:
        set_limit("site", limit)
        journal.started(count=limit)
        status = json.loads(worker_status("--format", "json"))
        row = scope_status("site", status)
        assert (row["held"], row["limit"], row["waiting"]) == (limit, limit, 791 - limit)
        assert status["waiters"]["pending"] == 791 - limit
        assert status["health"]["condition"] == "saturated"
        assert f"{limit}/{limit}" in worker_status()
    assert journal.peak() == 10


def test_eight_workers_at_limit_one_run_each_action_once_and_in_order(site, journal):
    for cluster in [site.cluster(workers=4), site.cluster(workers=4)]:
        cluster.ready()
    labels = backlog("job", 200, ["one:a"], seconds=0.002)
    runs = journal.ended(count=200)
    wait_until_drained()
    assert journal.labels() == labels
    assert peak(runs) == 1
    assert all(earlier.token < later.token for earlier, later in pairwise(runs))


def test_site_provider_and_tenant_limits_hold_at_once_in_any_order_of_declaration(site, journal):
    site.configure(LEASES={"LIMITS": {"site": 5, "provider:*": 3, "tenant:*": 2}})
    site.cluster(workers=4), site.cluster(workers=4)
    # Two functions, which name the same scopes in opposite orders.
    for n, tenant, provider in product(range(4), "abc", "xy"):
        label, pace = f"{n}{tenant}{provider}", {"seconds": 0.03, "gate": "go"}
        summarize.enqueue(f"summarize {label}", tenant, provider, **pace)
        work.enqueue(f"work {label}", ["site", f"provider:{provider}", f"tenant:{tenant}"], **pace)
    journal.started(count=5)
    journal.open("go")
    runs = journal.ended(count=48)
    wait_until_drained()
    assert len(journal.runs()) == len(set(journal.labels())) == 48
    assert peak(runs) == 5
    assert max(peak(in_scope(runs, f"provider:{name}")) for name in "xy") == 3
    assert max(peak(in_scope(runs, f"tenant:{name}")) for name in "abc") <= 2


def test_a_raised_limit_starts_waiters_and_a_lowered_one_interrupts_nobody(site, journal):
    site.cluster(workers=5)
    for n in range(6):
        work.enqueue(f"job{n}", ["one:a"], gate=f"job{n}")
    journal.started()
    set_limit("one:a", 4)
    assert len(journal.started(count=4)) == 4

    set_limit("one:a", 1)
    for n in range(3):
        journal.open(f"job{n}")
    wait_until(lambda: scope_status("one:a")["held"] == 1)
    assert stays(lambda: len(journal.runs()) == 4, 0.5)

    for n in range(3, 6):
        journal.open(f"job{n}")
    runs = journal.ended(count=6)
    assert {run.outcome for run in runs} == {"returned"}
    assert peak(runs[3:]) == 1


def test_clusters_of_different_queues_share_a_limit(site, journal, settings):
    site.configure(Q_CLUSTER={"ALT_CLUSTERS": {"slow": {"workers": 2}}})
    settings.Q_CLUSTER = site.settings["Q_CLUSTER"]
    default, slow = site.cluster(), site.cluster(env={"Q_CLUSTER_NAME": "slow"})
    for n in range(8):
        work.enqueue(f"default{n}", ["one:a"], seconds=0.02)
        work.using(queue_name="slow").enqueue(f"slow{n}", ["one:a"], seconds=0.02)
    assert peak(journal.ended(count=16)) == 1
    assert {run.group for run in journal.runs("default")} == {default.group}
    assert {run.group for run in journal.runs("slow")} == {slow.group}


def enqueue_unique():
    return unique_work.enqueue("the key").id


def test_twenty_processes_that_enqueue_one_unique_key_get_one_action(site):
    ids = site.spawn(enqueue_unique, copies=20).results()
    assert ids == [ids[0]] * 20
    assert scope_status("site")["waiting"] == 1
