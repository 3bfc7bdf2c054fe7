import pytest

from django_leases import register_routine, snapshot
from django_leases.models import RoutineWatermark
from django_leases.status import routines
from django_leases.testing import drain
from tests.protocol.support import jump
from tests.routines.support import HOUR, HOURLY, ZERO, copy, during, fail, free, pending, queries_of, row, sync

pytestmark = pytest.mark.usefixtures("clock")


def status():
    return routines.describe([row()])[0]


@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        ({"every": 300}, "Every 5 min"),
        ({"cron": "30 1 * * *", "timezone": "europe/berlin"}, "At 01:30 every day (Europe/Berlin)"),
    ],
)
def test_the_schedule_is_given_in_words(trigger, words):
    register_routine("sync", sync, **trigger)
    assert status()["schedule"] == words


def test_the_last_and_next_ticks_are_shown_during_a_run_and_after_it():
    register_routine("sync", sync, **HOURLY)
    seen = []
    during.append(lambda: seen.append(status()))
    drain(1.5 * HOUR)
    for found, running in (seen[0], True), (status(), False):
        assert [found[key].timestamp() - ZERO for key in ("last_tick", "next_tick")] == [HOUR, 2 * HOUR]
        assert (found["running"], found["overdue"]) == (running, False)


def test_the_counts_agree_with_the_list():
    register_routine("retrying", free, **HOURLY)
    during.append(fail)
    drain(HOUR + 20)
    register_routine("overdue", sync, every=10)
    register_routine("doubled", sync, **HOURLY)
    register_routine("paused", sync, **HOURLY).pause()
    second = copy(pending("doubled")[0])
    copy(second, routine="has no row")
    jump(40)
    assert snapshot()["routines"] == {"active": 3, "paused": 1, "overdue": 1, "duplicate_chains": 1}
    found = routines.describe(RoutineWatermark.objects.all())
    assert [routine["name"] for routine in found if routine["overdue"]] == ["overdue"]
    assert routines.duplicates() == [("doubled", pending("doubled")[::-1], second.pk)]


def test_describing_costs_two_queries():
    for number in range(20):
        register_routine(f"sync:{number}", sync, **HOURLY)
    rows = list(RoutineWatermark.objects.all())
    assert len(queries_of(lambda: routines.describe(rows))) == 2
