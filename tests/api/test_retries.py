"""Retries, backoff, Defer and cooldowns."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from django.tasks import TaskResultStatus
from django.utils import timezone

from django_leases import ActionTimeout, Defer, InvalidInput, LeaseLost, WorkerLost, cancel, resume, retry
from django_leases.models import Action
from django_leases.signals import action_deferred
from django_leases.testing import drain
from tests.api.support import declare, fresh, row, scope
from tests.api.tasks import call_provider, fail, work

pytestmark = pytest.mark.django_db


def raising(error, **options):
    @declare(**options)
    def body(provider="openai"):
        raise error

    return body


def delays(result, number):
    """How long each of the next attempts is put off: as announced, once it is seen to be kept."""
    announced = []

    def receiver(delay, **details):
        announced.append(delay)

    action_deferred.connect(receiver)  # weakly, so it ends with this call
    drain()
    for _ in range(number):
        stored = row(result)
        assert stored.admit_at - stored.started_at >= announced[-1] - 0.001
        assert drain(announced[-1] + 0.01) == 1
    return announced[:number]


def test_with_no_retries_an_error_fails_the_action_and_is_kept(ran):
    result = fail.enqueue()
    drain(3600)
    (error,) = fresh(result).errors
    assert (result.status, result.attempts, error.exception_class) == (TaskResultStatus.FAILED, 1, ValueError)
    assert error.traceback.endswith("ValueError: It broke.\n")
    assert scope("site")["held"] == 0


def test_retries_are_further_attempts_and_each_error_is_kept():
    result = raising(KeyError, retries=2).enqueue()
    assert drain(3600) == 3
    assert [error.exception_class for error in fresh(result).errors] == [KeyError] * 3


@pytest.mark.parametrize(
    ("error", "retry_on", "starts"),
    [
        (KeyError, LookupError, 2),
        (KeyError, [OSError, KeyError], 2),
        (KeyError, OSError, 1),
        (ActionTimeout, OSError, 2),
        (SystemExit, Exception, 1),
    ],
)
def test_only_the_errors_of_retry_on_and_timeouts_are_retried(error, retry_on, starts):
    raising(error, retries=1, retry_on=retry_on).enqueue()
    assert drain(3600) == starts


@pytest.mark.parametrize(
    ("options", "starts"), [({}, 3), ({"max_crashes": 0}, 1), ({"max_crashes": 1, "retries": 9}, 2)]
)
def test_max_crashes_bounds_the_reruns_after_a_lost_lease(options, starts):
    result = raising(LeaseLost, **options).enqueue()
    assert drain(3600) == starts
    assert fresh(result).errors[-1].exception_class is WorkerLost


@pytest.mark.parametrize("error", [ValueError, Defer])
def test_base_2_and_cap_5_give_delays_of_2_4_and_5(error):
    result = raising(error, retries=9, backoff_base=2, backoff_cap=timedelta(seconds=5)).enqueue()
    assert delays(result, 4) == [2, 4, 5, 5]


def test_the_default_backoff_starts_at_10_seconds_and_is_capped_at_120():
    assert delays(raising(ValueError, retries=9).enqueue(), 6) == [10, 20, 40, 80, 120, 120]


def test_the_settings_give_the_default_backoff(configure):
    configure(BACKOFF_BASE="3", BACKOFF_CAP=timedelta(seconds=7))
    assert delays(raising(Defer).enqueue(), 3) == [3, 6, 7]


@pytest.mark.parametrize("error", [ValueError, Defer])
def test_at_attempt_5000_the_delay_is_the_cap(error):
    result = raising(error, retries=10_000, backoff_base=2, backoff_cap=5).enqueue()
    Action.objects.update(failures=4999, deferrals=4999)
    assert delays(result, 1) == [5]


def test_backoff_may_be_a_function_of_the_arguments():
    options = {"backoff_base": lambda provider: len(provider), "backoff_cap": lambda provider: "10 s"}
    assert delays(raising(Defer, **options).enqueue("abcd"), 3) == [4, 8, 10]


def test_a_backoff_function_that_fails_gives_the_cap_and_loses_nothing():
    assert delays(raising(Defer, backoff_base=lambda: 1 / 0).enqueue(), 1) == [120]


def test_thirty_deferrals_spend_no_attempt(ran):
    result = call_provider.enqueue("a", refusals=30)
    assert drain("2 h") == 31
    assert (fresh(result).return_value, result.attempts, result.errors) == ("a", 1, [])


def test_deferrals_leave_all_the_retries(ran):
    @declare(retries=1, takes_context=True)
    def body(context):
        ran.append(context.attempt)
        raise Defer if len(ran) in (1, 3) else ValueError

    body.enqueue()
    drain(3600)
    assert ran == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("retry_after", "delay"),
    [
        *((seven, 7) for seven in (7, 7.0, "7", " 7 ", "7.0", "7s", b"7", timedelta(seconds=7))),
        ("600", 600),
        *((junk, 10) for junk in (None, "", "soon", "-5", "nan", "Mon, 99 Foo 2027", "9" * 40, b"\xff", [7])),
        pytest.param("7" + " " * 10**6 + "!", 10, id="huge"),
    ],
    ids=repr,
)
def test_retry_after_is_taken_as_received_and_junk_gives_the_backoff(retry_after, delay):
    assert delays(raising(Defer(retry_after)).enqueue(), 1) == [delay]


@pytest.mark.parametrize(
    "spell",
    [
        lambda when: when,
        lambda when: format_datetime(when, usegmt=True),
        lambda when: f"{when:%A, %d-%b-%y %H:%M:%S} GMT",
        lambda when: when.ctime(),
        lambda when: when.isoformat(),
    ],
    ids=["datetime", "HTTP", "RFC 850", "asctime", "ISO 8601"],
)
def test_retry_after_as_a_date_holds_the_action_until_then(settings, spell):
    settings.TIME_ZONE = "Asia/Tokyo"
    when = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    result = raising(Defer(spell(when))).enqueue()
    drain()
    assert row(result).admit_at == when.timestamp()


def test_a_date_that_has_passed_makes_no_busy_loop():
    result = raising(Defer("Wed, 21 Oct 2015 07:28:00 GMT")).enqueue()
    drain()
    assert row(result).admit_at - row(result).started_at >= 0.999


def test_a_release_does_not_cut_a_deferral_short_but_retry_does(ran):
    result = call_provider.enqueue("deferred", retry_after=60)
    work.enqueue("other", ["provider:openai"])
    drain(30)
    assert ran == ["deferred", "other"]
    retry(result.id)
    drain()
    assert fresh(result).return_value == "deferred"


def test_a_cooldown_holds_its_scope_for_everyone_and_ends_by_itself(ran):
    call_provider.enqueue("refused", retry_after=50, pause="provider:openai")
    work.enqueue("same", ["provider:openai"])
    work.enqueue("other", ["provider:other"])
    drain(40)
    assert ran == ["refused", "other"]
    assert scope("provider:openai")["paused"]
    assert 0 < scope("provider:openai")["resumes_in_seconds"] <= 10
    drain(11)
    assert sorted(ran[2:]) == ["refused", "same"]


def test_resume_ends_a_cooldown(ran):
    call_provider.enqueue("refused", retry_after=50, pause="provider:openai")
    work.enqueue("same", ["provider:openai"])
    drain()
    resume("provider:openai")
    drain()
    assert ran == ["refused", "same"]


def test_a_cooldown_on_a_misspelt_scope_is_refused():
    with pytest.raises(InvalidInput, match="Did you mean 'site'"):
        Defer(5, pause="stie")


def test_retry_renews_the_retries_of_a_failed_action():
    result = raising(ValueError, retries=1).enqueue()
    assert drain(60) == 2
    assert retry(result.id) == 1
    assert drain(60) == 2
    assert fresh(result).attempts == 4


def test_retry_and_cancel_take_a_whole_scope(ran):
    body = raising(ValueError, scopes=["provider:{provider}"])
    results = [body.enqueue(provider) for provider in "aab"]
    drain()
    assert retry(scope="provider:a") == 2
    later = body.using(run_after=timezone.now() + timedelta(days=1)).enqueue("a")
    assert cancel(scope="provider:a") == 3
    assert [row(result).state for result in (*results, later)] == ["cancelled", "cancelled", "failed", "cancelled"]
