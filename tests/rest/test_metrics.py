from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from django_leases import db, pause, register_routine
from django_leases.models import Cluster
from tests.rest import tasks
from tests.rest.support import AWKWARD_NAMES, copy_tick


def scrape(api):
    """Each sample by its name and the value of its label, leaving `entry` aside."""
    samples = [s for family in text_string_to_metric_families(api.get("metrics/")) for s in family.samples]
    return {
        (s.name.removeprefix("django_leases_"), *(v for k, v in s.labels.items() if k != "entry")): s.value
        for s in samples
    }


def test_metrics_tell_what_is_held_and_what_waits(api):
    api.acquire({"site": 2, "tokens:a": 250})
    tasks.echo.enqueue_many([{}] * 4)
    pause("provider:a")
    register_routine("a", tasks.echo, every=3600)
    copy_tick("a")
    expected = {
        ("healthy",): 0,
        ("condition", "no_workers"): 1,
        ("condition", "ok"): 0,
        ("actions", "waiting"): 4,
        ("callers", "held"): 1,
        ("scope_held", "site"): 2,
        ("scope_limit", "site"): 3,
        ("scope_waiting", "site"): 4,
        ("scope_paused", "provider:a"): 1,
        ("scope_rate_used", "tokens:a"): 250,
        ("scope_rate_limit", "tokens:a"): 1000,
        ("scope_rate_window_seconds", "tokens:a"): 60,
        ("routines", "active"): 1,
        ("duplicate_chains",): 1,
    }
    found = scrape(api)
    assert {key: found[key] for key in expected} == expected
    assert ("scope_limit", "tokens:a") not in found


def test_clusters_add_up_by_queue(api):
    times = {"started_at": db.now(), "seen_at": db.now(), "expires_at": db.now() + 600}
    for n in 1, 2:
        Cluster.objects.create(id=n, queue="default", pid=n, keeper_pid=n, workers=4, idle=n, deaf=False, **times)
    found = scrape(api)
    assert [found[name, "default"] for name in ("clusters", "workers", "idle_workers")] == [2, 8, 3]
    assert found["healthy",] == 1
    assert len(api.get("status/")["clusters"]) == 2


def test_names_stay_text_in_labels(api):
    keys = [*AWKWARD_NAMES, '"} 1\ninjected 2']
    tasks.sync.enqueue_many({"tenant": key} for key in keys)
    found = scrape(api)
    assert [found["scope_waiting", f"tenant:{key}"] for key in keys] == [1] * len(keys)
    assert ("injected",) not in found


def test_many_tenants_make_a_bounded_number_of_series(api):
    tasks.sync.enqueue_many({"tenant": n} for n in range(150))
    found = scrape(api)
    assert sum(key[0] == "scope_held" for key in found) == 100
    assert (found["scopes_capped",], found["actions", "waiting"], found["scope_limit", "site"]) == (1, 150, 3)
    assert 'entry="tenant:*"' in api.get("metrics/")


def test_the_manual_names_every_metric(api):
    manual = (Path(__file__).parents[2] / "docs/rest.md").read_text()
    names = [family.name for family in text_string_to_metric_families(api.get("metrics/"))]
    assert [name for name in names if f"`{name.removeprefix('django_leases_')}`" not in manual] == []
