import pytest
from django.contrib.admin.models import DELETION, LogEntry
from django_q.models import Schedule

from django_leases import pause, set_limit, snapshot
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope
from tests.admin import scene


def log():
    return list(LogEntry.objects.order_by("pk").values_list("object_repr", "change_message"))


def states():
    return list(Action.objects.order_by("pk").values_list("state", flat=True))


def site():
    return next(scope for scope in snapshot()["scopes"] if scope["name"] == "site")


@pytest.mark.parametrize(
    ("typed", "slots", "rate"),
    [(" 10 ", 10, None), ("4 slots, 50/m", 4, "50/m"), ("50 / Minute", 3, "50/m"), ("Unlimited", None, None)],
)
def test_a_limit_is_set_as_typed_and_reset(admin, typed, slots, rate):
    page = admin.open("scope/").follow("site")
    page = page.submit("scope/do/limit/?target=site", limit=typed, next=page.url)
    assert (site()["limit"], site()["rate"]) == (slots, rate)
    assert "It is now 3 slots" in page.press("Reset")
    assert (site()["limit"], site()["overridden"]) == (3, False)
    history = page.follow("History")
    assert "Set the limit of site" in history
    assert "Reset the limit of site" in history


@pytest.mark.parametrize(
    ("url", "data", "error"),
    [
        ("scope/do/limit/?target=site", {"limit": "lots"}, "whole number"),
        ("scope/do/limit/?target=site", {"limit": "0"}, "pause it"),
        ("scope/do/limit/?target=site", {}, "whole number"),
        ("scope/do/pause/?target=stie", {}, "Did you mean 'site'"),
        ("scope/do/pause/", {}, "must be text"),
        ("scope/do/pause/?target=tenant:%00", {}, "cannot be stored"),
        ("action/do/cancel/", {}, "Select from 1 to 100"),
        ("action/do/cancel/", {"selected": ["1"] * 101}, "Select from 1 to 100"),
        ("action/do/retry/?target=404", {}, "No action has the id 404"),
        ("leaseslot/do/revoke/?target=7", {"confirmed": "yes"}, "No lease has the token 7"),
        ("routinewatermark/do/run/?target=gone", {}, "No routine is named"),
        ("routinewatermark/do/collapse/?target=gone", {}, "no duplicate chain of gone"),
        ("routinewatermark/do/collapse-schedules/?target=1", {"confirmed": "yes"}, "Nothing was deleted"),
    ],
)
def test_bad_input_is_explained_and_neither_stored_nor_logged(admin, url, data, error):
    assert error in admin.open("scope/").submit(url, **data)
    assert not log()
    assert not Scope.objects.exists()


def test_a_scope_with_no_row_is_paused_and_resumed_and_the_operator_stays_on_the_page(admin):
    scene.enqueue("tenant:7")
    page = admin.open("scope/", q="tenant:7").press("Pause tenant:7")
    assert scene.start() is None
    assert page.url.endswith("/scope/?q=tenant%3A7")
    assert "tenant:7 paused" in admin.open("scope/", show="paused")
    page.press("Resume tenant:7")
    assert [name for name, _ in log()] == ["tenant:7", "tenant:7"]
    assert "Nothing here matches" in admin.open("scope/", show="paused")


def test_resuming_under_a_paused_pattern_says_that_it_still_holds(admin):
    pause("tenant:*")
    assert "a pattern that matches it is still paused" in admin.open("scope/", q="tenant:7").press("Resume tenant:7")


def test_an_action_is_cancelled_and_retried_from_its_page(admin):
    pk = scene.enqueue("site")
    page = admin.open(f"action/{pk}/change/").press("Cancel")
    assert states() == ["cancelled"]
    page.press("Retry")
    assert states() == ["waiting"]
    assert log() == [(f"docs.tasks.summarize #{pk}", message) for message in ("Cancelled.", "Put back in line.")]


def test_of_the_selected_actions_only_those_that_change_are_logged(admin):
    done, *waiting, _spared = (scene.enqueue("one:a") for _ in range(4))
    scene.succeed(scene.start())
    page = admin.open("action/").press("Cancel selected", selected=[done, *waiting])
    assert f"Cancelled 2 actions. Action {done} is unchanged: it has succeeded." in page
    assert states() == ["succeeded", "cancelled", "cancelled", "waiting"]
    assert len(log()) == 2


def test_a_whole_scope_is_cancelled_or_retried_only_after_a_question(admin):
    for scope in "site", "site", "one:a":
        scene.enqueue(scope)
    scene.fail(scene.start())
    question = admin.open("scope/named/", name="site").press("Cancel all unfinished")
    assert states() == ["failed", "waiting", "waiting"]
    page = question.confirm()
    assert states() == ["failed", "cancelled", "waiting"]
    page.press("Retry all that failed").confirm()
    assert states() == ["waiting", "cancelled", "waiting"]
    assert [name for name, _ in log()] == ["site", "site"]


def test_a_revoked_lease_keeps_its_slots_until_its_holder_stops(admin):
    pk = scene.enqueue("site", "one:a")
    token = scene.start().token
    assert "being stopped" in admin.open("leaseslot/").press(f"Revoke {token}").confirm()
    assert (Action.objects.get().stop, LeaseSlot.objects.count()) == ("revoke", 2)
    assert LogEntry.objects.get().object_id == str(pk)


def test_a_routine_is_run_paused_and_resumed(admin):
    tick = scene.routine("new-year")
    page = admin.open("routinewatermark/")
    assert "new-year At 00:00 on January 1 (UTC)" in page
    page = page.follow("new-year").press("Run now new-year")
    assert page.follow("See its runs").ids == [tick.pk + 1, tick.pk]
    page = page.press("Pause new-year")
    assert RoutineWatermark.objects.get().paused
    page.press("Resume new-year")
    assert states() == ["cancelled", "waiting", "scheduled"]
    assert [name for name, _ in log()] == ["new-year"] * 3


def test_a_collapse_keeps_the_marked_chain_and_touches_no_other_routine(admin):
    first, _other = scene.routine("a"), scene.routine("b")
    newest, _copy = scene.copy_tick("a"), scene.copy_tick("b")
    page = admin.open("routinewatermark/duplicates/")
    assert f"will be kept {first.func} #{newest}" in page
    assert f"will be ended {first.func} #{first.pk}" in page
    assert list(page.press("Collapse a").buttons) == ["Collapse b"]
    assert states() == ["cancelled", "scheduled", "scheduled", "scheduled"]
    assert RoutineWatermark.objects.get(name="a").watermark == first.pk
    assert log() == [("a", f"Collapsed a, ending the chains at {first.pk}.")]


def test_reconcile_shows_what_it_will_do_and_then_does_it(admin):
    scene.routine("lost").delete()
    question = admin.open("routinewatermark/").press("Reconcile")
    assert "Restored (1): lost." in question
    assert not Action.objects.filter(routine="lost").exists()
    question.confirm()
    assert Action.objects.filter(routine="lost", tip=True).count() == 1
    assert "Restored (1): lost." in log()[0][1]


def test_duplicate_schedules_are_deleted_one_group_at_a_time(admin):
    spared, (*losers, kept) = scene.schedules("other.func"), scene.schedules(number=3)
    admin.open("routinewatermark/duplicates/").press("Delete the duplicates").confirm()
    assert set(Schedule.objects.values_list("pk", flat=True)) == {*spared, kept}
    assert {int(entry.object_id) for entry in LogEntry.objects.filter(action_flag=DELETION)} == set(losers)


def test_every_entry_in_the_log_leads_to_a_page(admin):
    pk = scene.enqueue("site")
    scene.routine("a")
    set_limit("site", 5)
    for url in "scope/do/reset/?target=site", f"action/do/cancel/?target={pk}", "routinewatermark/do/run/?target=a":
        admin.post(url)
    admin.post("routinewatermark/do/reconcile/", confirmed="yes")
    assert "All routines" in admin.open("/admin/")
    urls = [url for entry in LogEntry.objects.order_by("pk") if (url := entry.get_admin_url())]
    assert [admin.open(url).context["title"] for url in urls] == ["site", f"docs.tasks.summarize #{pk}", "a"]
