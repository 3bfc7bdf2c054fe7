import pytest
from django_q.models import Schedule

from django_leases import register_routine
from django_leases.models import Action
from tests.rest import tasks
from tests.rest.support import AWKWARD_NAMES, copy_tick


def test_routines_come_in_pages_by_name(api):
    for name in AWKWARD_NAMES:
        register_routine(name, tasks.echo, every=3600)
    listed = [routine["name"] for page in api.pages("routines/", page_size=2) for routine in page]
    assert listed == sorted(AWKWARD_NAMES)


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_next_tick_is_in_utc(api, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    register_routine("morning", tasks.echo, cron="0 10 * * *")
    assert api.get("routines/")["results"][0]["next_tick"].endswith("T01:00:00Z")


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_any_routine_can_be_paused_resumed_and_run(api, name):
    register_routine(name, tasks.echo, every=3600)
    paused = api.post("routines/pause/", name=name)
    assert (paused["paused"], paused["next_tick"]) == (True, None)
    assert api.get("routines/", name=name)["results"] == [paused]
    assert api.post("routines/resume/", name=name)["next_tick"]
    action = api.get(f"actions/{api.post('routines/run/', 202, name=name)['id']}/")
    assert (action["routine"], action["state"]) == (name, "waiting")


@pytest.mark.parametrize("verb", ["run", "pause", "resume", "collapse"])
def test_an_unknown_routine_is_not_found(api, verb):
    assert "name" in api.post(f"routines/{verb}/", 404, name="nothing")


def test_a_collapse_keeps_the_marked_chain_and_spares_other_routines(api):
    for name in "a", "b":
        register_routine(name, tasks.echo, every=3600)
    (old, new), _ = copy_tick("a"), copy_tick("b")
    group = api.get("routines/duplicates/")["results"][0]
    assert (group["name"], group["kept"], [tick["id"] for tick in group["ticks"]]) == ("a", new, [new, old])
    assert api.post("routines/collapse/", name="a") == {"cancelled": [old]}
    assert [group["name"] for group in api.get("routines/duplicates/")["results"]] == ["b"]


def test_a_dry_run_reports_what_reconcile_then_does(api):
    register_routine("a", tasks.echo, every=3600)
    old, _ = copy_tick("a")
    assert api.post("routines/reconcile/", dry_run=True)["collapsed"] == {"a": [old]}
    assert Action.objects.get(pk=old).state == "scheduled"
    assert api.post("routines/reconcile/")["collapsed"] == {"a": [old]}
    assert Action.objects.get(pk=old).state == "cancelled"


def test_only_the_named_schedules_are_collapsed(api):
    a1, a2, b1, b2 = (Schedule.objects.create(func=func, schedule_type="I", minutes=5).pk for func in "aabb")
    assert api.post("schedules/collapse/", kept=[a2]) == {"deleted": [a1]}
    assert api.get("schedules/duplicates/")["results"] == [{"func": "b", "kept": b2, "duplicates": [b1]}]
