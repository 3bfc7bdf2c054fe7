"""manage.py leases."""

import re
from datetime import timedelta

import pytest
from django.core.management import CommandError, execute_from_command_line
from django.utils import timezone
from django_q.models import Schedule

from django_leases import lease, pause, register_routine, routine
from django_leases.models import Action, RoutineWatermark
from django_leases.testing import drain
from tests.api.support import cluster, command, declare, row, scope, sweep, top_level
from tests.api.tasks import call_provider, echo, fail, work

pytestmark = pytest.mark.usefixtures("ran")


def leases(*args, **options):
    return command("leases", *args, **options)


def why(result):
    return leases("why", result.id)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ([10], "10 slots"),
        (["4", "500/m"], "4 slots, 500/m"),
        (["4", "50", "/", "Minute"], "4 slots, 50/m"),
        (["unlimited"], "unlimited"),
    ],
)
def test_limit_overrides_until_reset(typed, shown):
    assert leases("limit", "site") == "site: 3 slots, as in the settings.\n"
    assert leases("limit", "site", *typed) == leases("limit", "site") == f"site: {shown}, until it is reset.\n"
    assert leases("reset", "site") == "site: 3 slots, as in the settings.\n"


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("10", (10, "50/m")),
        ("9/s", (4, "9/s")),
        ("10 none", (10, None)),
        ("None 9/s", (None, "9/s")),
        ("unlimited", (None, None)),
    ],
)
def test_limit_drops_neither_slots_nor_a_rate_unless_it_is_told_to(configure, words, limit):
    configure({"api": {"slots": 4, "rate": "50/m"}})
    leases("limit", "api", *words.split())
    assert (scope("api")["limit"], scope("api")["rate"]) == limit


def test_pause_and_resume():
    assert "site is paused" in leases("pause", "site")
    work.enqueue("a")
    assert drain() == 0
    assert leases("resume", "site") == "site is resumed.\n"
    assert drain() == 1


def test_resume_says_when_a_pattern_still_pauses_the_scope():
    leases("pause", "tenant:*")
    assert "still paused. To let it go on: leases resume 'tenant:*'" in leases("resume", "tenant:a")


def test_pause_says_when_a_star_makes_no_pattern():
    assert "taken as one scope's name" in leases("pause", "provider:open*")
    assert "taken as" not in leases("pause", "provider:*")


def test_cancel_and_retry_take_an_id_or_a_scope():
    first, second = fail.enqueue(), fail.enqueue()
    assert leases("cancel", first.id) == "Cancelled 1 action.\n"
    with pytest.raises(CommandError, match="cannot be cancelled: it was cancelled"):
        leases("cancel", first.id)
    with pytest.raises(CommandError, match="cannot be retried"):
        leases("retry", second.id)
    assert leases("retry", first.id) == "Retried 1 action.\n"
    drain()
    assert leases("retry", "--scope", "site") == "Retried 2 actions.\n"
    assert leases("cancel", scope="site") == "Cancelled 2 actions.\n"
    assert leases("cancel", scope="site") == "Cancelled 0 actions.\n"


def test_revoke_marks_the_lease_and_keeps_its_slots():
    with lease("site") as held:
        assert "Revoked" in leases("revoke", held.token)
        assert (Action.with_callers.get().stop, scope("site")["held"]) == ("revoke", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: SUBCOMMAND"),
        (["status"], "invalid choice"),
        (["limit", "stie", "3"], "Did you mean 'site'"),
        (["limit", "site", "0"], "pause it"),
        (["limit", "site", "5/month"], 'Write "50/m"'),
        (["pause", "\x1b[2J"], r"\\x1b\[2J.* is not declared"),
        (["cancel"], "id or scope"),
        (["cancel", "1", "--scope", "site"], "not both"),
        (["cancel", "--scope", "stie"], "not declared"),
        (["why", "999999999"], "No action has the id"),
        (["why", "abc"], "id must be a whole number"),
        (["revoke", "7"], "No lease has the token 7"),
        (["run-now", "nothing"], "No routine is named"),
        (["pause-routine", "nothing"], "No routine is named"),
    ],
)
def test_a_mistake_gives_its_cause_and_changes_nothing(arguments, message):
    before = scope("site")
    with pytest.raises(CommandError, match=message):
        leases(*arguments)
    assert scope("site") == before


def test_djangos_options_may_follow_the_subcommand(capsys, monkeypatch):
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    execute_from_command_line(["manage.py", "leases", "limit", "site", "--settings=tests.settings", "--skip-checks"])
    assert capsys.readouterr().out == "site: 3 slots, as in the settings.\n"


def test_why_names_the_full_scope_and_its_holders():
    with lease("one:a") as held:
        answer = why(work.enqueue("a", ["site", "one:a"]))
    assert "tests.api.tasks.work: one:a is full, 1/1." in answer
    assert re.search(rf"lease\(\) #.* {held.token}$", answer, re.MULTILINE)


def test_why_follows_an_action_through_its_states():
    done, failed, deferred = echo.enqueue(), fail.enqueue(), call_provider.enqueue("a")
    running = declare(takes_context=True)(lambda context: why(context.task_result)).enqueue()
    later = echo.using(run_after=timezone.now() + timedelta(hours=2)).enqueue()
    drain()
    assert "has succeeded" in why(done)
    assert "has failed: ValueError: It broke.\n" in why(failed)
    assert re.search(r"deferred for \d+(\.\d)? s more", why(deferred))
    assert "it is running on" in row(running).result
    assert re.search("due in (1 h 59 min|2 h)", why(later))


def test_why_tells_a_missing_cluster_from_a_place_in_line_and_a_pause():
    first, second = work.enqueue(1), work.enqueue(2)
    assert "no cluster is running for the queue default" in why(first)
    cluster()
    sweep()
    assert "first in its line" in why(first)
    assert f"behind action {first.id}" in why(second)
    pause("site")
    assert "site is paused" in why(second)


def test_routines_are_listed_run_paused_and_resumed(ran):
    assert "No routine is registered" in leases("routines")
    register_routine("nightly", work, ["tick"], cron="30 1 1 1 *")
    assert re.search(r"nightly +At 01:30 .* \d{4}-01-01 01:30:00 UTC", leases("routines"))
    assert re.fullmatch(r"Enqueued action \d+\.\n", leases("run-now", "nightly"))
    drain()
    assert ran == ["tick"]
    leases("pause-routine", "nightly")
    assert leases("routines").endswith("paused\n")
    leases("resume-routine", "nightly")
    assert "paused" not in leases("routines")


def test_reconcile_reports_its_changes_and_a_dry_run_makes_none():
    routine(every=3600, name="hourly")(top_level(lambda: None))
    assert leases("reconcile", dry_run=True) == "Would have declared hourly.\n"
    assert not RoutineWatermark.objects.exists()
    assert leases("reconcile") == "Declared hourly.\n"
    assert leases("reconcile") == "Nothing to change.\n"
    Action.objects.all().delete()
    assert leases("reconcile") == "Restored hourly.\n"


def test_django_q2s_duplicate_schedules_are_deleted_only_when_asked():
    old, new = (Schedule.objects.create(func="math.floor", schedule_type=Schedule.HOURLY) for _ in range(2))
    assert "1 duplicated schedules" in command("worker_status")
    assert f"has duplicates: {old.pk}" in leases("reconcile")
    assert "Would have collapsed" in leases("reconcile", "--schedules", "--dry-run")
    assert Schedule.objects.count() == 2
    leases("reconcile", "--schedules")
    assert Schedule.objects.get() == new
