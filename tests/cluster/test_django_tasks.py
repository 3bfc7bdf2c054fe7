"""Django's own `@task`, on real workers."""

from tests.cluster.support import finished
from tests.harness import wait_until


def run_standard_tasks():
    from tests.app.standard import tasks

    results = [tasks.plain.enqueue(1), *(tasks.limited.enqueue(f"limited{n}") for n in range(3))]
    return {result.id: finished(result).return_value for result in results}


def test_djangos_own_tasks_run_under_limits_and_send_the_three_signals(site, journal):
    site.configure(
        INSTALLED_APPS=[*site.settings["INSTALLED_APPS"], "tests.app.standard"],
        TASKS={"default": {"BACKEND": "django_leases.backend.LeaseBackend"}},
    )
    site.cluster(workers=3)
    returned = site.call(run_standard_tasks)
    assert list(returned.values()) == [2, 1, 1, 1]
    assert journal.peak("limited") == 1
    wait_until(lambda: len(journal.notes("signal")) >= 12)
    heard = sorted((note["id"], note["status"]) for note in journal.notes("signal"))
    assert heard == sorted((id, status) for id in returned for status in ["READY", "RUNNING", "SUCCESSFUL"])
