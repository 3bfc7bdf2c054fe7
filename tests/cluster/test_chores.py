"""What a keeper does by itself, with nobody asking."""

import pytest
from django.db import connection

from django_leases import pause, register_routine
from django_leases.cluster.chores import VACUUM_AFTER
from django_leases.models import Action, State
from django_leases.protocol import registration
from django_leases.protocol.prune import MANY_LINES
from tests.app.tasks import work
from tests.cluster.support import backlog
from tests.harness import wait_until
from tests.routines.support import copy, pending


def test_the_keeper_collapses_a_copied_chain_and_run_now_still_runs(site, journal):
    register_routine("sync", work, kwargs={"label": "tick"}, cron="@yearly")
    site.cluster()
    registration.run_now("sync")
    journal.ended()
    [original] = pending()
    twin = copy(original)
    wait_until(lambda: pending() == [twin])
    assert Action.objects.get(pk=original.pk).state == State.CANCELLED
    assert journal.labels() == ["tick"]


def test_the_keeper_flags_a_stranded_action_and_prunes_a_finished_one(site, journal):
    site.configure(LEASES={"STRANDED_AFTER": 0.5, "KEEP_FINISHED": 0.5})
    pause("one:a")
    stuck = work.enqueue("stuck", ["one:a"])
    work.enqueue("done")
    site.cluster()
    wait_until(lambda: list(Action.objects.values_list("pk", "stranded")) == [(int(stuck.id), True)])
    assert journal.labels() == ["done"]


@pytest.mark.postgresql
def test_the_keeper_vacuums_the_lines_of_a_busy_cluster(site, journal):
    def vacuums():
        with connection.cursor() as cursor:
            return cursor.execute("SELECT pg_stat_get_vacuum_count('django_leases_line'::regclass)").fetchone()[0]

    before = vacuums()
    pause("tenant:*")
    work.enqueue_many({"label": "stuck", "scopes": [f"tenant:{n}"]} for n in range(MANY_LINES + 1))
    backlog("job", VACUUM_AFTER)
    site.cluster()
    wait_until(lambda: vacuums() > before)
    assert len(journal.runs()) == VACUUM_AFTER
