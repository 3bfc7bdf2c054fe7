"""The LEASES setting, the system checks, and the mistakes that newcomers make."""

import os
import subprocess
import sys

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.core.signals import setting_changed
from django.db import DatabaseError, connection

from django_leases import conf, lease, results, snapshot
from django_leases.checks import require_engine
from django_leases.declare import registry
from django_leases.models import Action
from tests.api.support import cluster, command, declare, scope
from tests.api.tasks import echo


@pytest.fixture(autouse=True)
def new_process(own_registry):
    """No action is declared yet, and no advice has been given."""
    registry.tasks.clear()
    yield
    setting_changed.send(None, setting="LEASES", value=None, enter=False)  # `del settings.LEASES` sends none
    require_engine.cache_clear()
    results._miss_cluster.cache_clear()


def problems():
    return [f"{m.id.partition('.')[2]} {m.msg} {m.hint}" for m in checks.run_checks(tags=["leases"])]


def only_problem():
    (problem,) = problems()
    return problem


def test_with_no_setting_the_site_has_three_slots_and_the_defaults_hold(db, settings):
    del settings.LEASES
    conf.settings.cache_clear()
    found = conf.settings()
    assert (found.lease_ttl, found.backoff_base, found.backoff_cap, found.stranded_after) == (30, 10, 120, 86400)
    assert (found.keep_finished, found.keep_failed) == (7 * 86400, 90 * 86400)
    assert [(scope["name"], scope["limit"]) for scope in snapshot()["scopes"]] == [("site", 3)]
    assert problems() == []


@pytest.mark.parametrize(
    ("typed", "slots", "rate"),
    [
        *((three, 3, None) for three in (3, 3.0, "3", " 3\n", "3 Slots", {"slots": "3"})),
        *((none, None, None) for none in (None, "none", "Unlimited", {"slots": None})),
        *((rate, None, "50/m") for rate in ("50/m", "50/min", "50 / Minute", "50 per minute", "50/60s", "50/1 m")),
        *((both, 4, "100/h") for both in ("4 100/h", "4 slots, 100/hour", {"Slots": 4, "RATE": "100/H"})),
        ("90,000/m", None, "90000/m"),
        ("5/2s", None, "5/2s"),
        ("1/500ms", None, "1/0.5s"),
        ("10/week", None, "10/7d"),
    ],
    ids=repr,
)
def test_a_limit_is_read_as_people_type_it(db, configure, typed, slots, rate):
    configure({"api": typed})
    assert problems() == []
    assert (scope("api")["limit"], scope("api")["rate"]) == (slots, rate)


@pytest.mark.parametrize(
    "typed",
    [0, -1, 2.5, True, "", "three", "50/", "/m", "0/m", "50/month", "50/0s", "90 000/m", "1.5/s", [3], {}, {"slot": 3}],
    ids=repr,
)
def test_a_limit_that_cannot_be_read_names_its_scope_and_says_what_to_write(configure, typed):
    configure({"api": typed})
    assert only_problem().startswith("E003 LEASES['LIMITS']['api']: ")
    assert 'Write 3, "50/m"' in only_problem()


@pytest.mark.parametrize(
    ("given", "number", "advice"),
    [
        (["site"], "E001", 'Write LEASES = {"LIMITS"'),
        ({"LIMITS": 3}, "E001", "Write LEASES['LIMITS'] = {"),
        ({"LIMIT": {}}, "E002", "Did you mean 'LIMITS'?"),
        ({"lease_ttl": 5}, "E002", "Did you mean 'LEASE_TTL'?"),
        ({"site": 3}, "E002", "A scope's limit goes in LIMITS."),
        ({"LIMITS": {7: 1}}, "E003", "scope must be text"),
        ({"LEASE_TTL": 0}, "E004", 'Write "LEASE_TTL": 30'),
        ({"KEEP_FAILED": "for ever"}, "E004", "KEEP_FAILED must be a timedelta or seconds"),
    ],
)
def test_a_wrong_setting_fails_the_check_and_is_refused_at_run_time(settings, given, number, advice):
    settings.LEASES = given
    assert only_problem().startswith(number)
    assert advice in only_problem()
    with pytest.raises(ImproperlyConfigured) as raised:
        lease("site")
    assert advice in str(raised.value)


def test_all_the_mistakes_are_reported_at_once(settings):
    settings.LEASES = {"LIMITS": {"a": 0, "b": "x"}, "TTL": 1, "BACKOFF_CAP": -1}
    assert sorted(problem[:4] for problem in problems()) == ["E002", "E003", "E003", "E004"]


@pytest.mark.parametrize("name", ["LEASE", "LAESES", "DJANGO_LEASES"])
def test_a_misspelt_name_of_the_setting_itself_is_noticed(settings, name):
    setattr(settings, name, settings.LEASES)
    del settings.LEASES
    assert only_problem().startswith("W002")
    assert f"Rename {name} to LEASES." in only_problem()


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("stie", "E005 The scope 'stie' is not declared. Did you mean 'site'?"),
        ("tennant:{name}", "Did you mean 'tenant:*'? To declare it, add 'tennant:*': 1"),
        ("tenant:*", "W001"),
    ],
)
def test_a_misspelt_scope_is_found_before_any_enqueue(template, advice):
    declare(scopes=[template])(lambda name: None)
    assert advice in only_problem()


def test_templates_that_a_call_could_fill_rightly_pass(configure):
    configure({"gpu:0": 1})
    declare(scopes=["site", "gpu:{name}", "{name}", "tenant:eu-{name}", "tenant:fixed"])(lambda name: None)
    assert problems() == []


@pytest.mark.parametrize(
    ("q_cluster", "number", "advice"),
    [(None, "E007", 'Add Q_CLUSTER = {"orm": "default"'), ({"orm": "defualt"}, "E009", 'Write "orm": "default"')],
)
def test_no_usable_broker_says_what_to_type_at_check_and_at_enqueue(
    db, settings, monkeypatch, q_cluster, number, advice
):
    # django-q2 has read its own settings already, so nothing here can reach for Redis.
    monkeypatch.setattr("django_leases.checks.find_spec", lambda name: None)
    settings.Q_CLUSTER = q_cluster
    if q_cluster is None:
        del settings.Q_CLUSTER
    require_engine.cache_clear()
    assert only_problem().startswith(number)
    for enqueue in echo.enqueue, lambda: echo.enqueue_many([{}]):
        with pytest.raises(ImproperlyConfigured, match=advice):
            enqueue()
    assert not Action.objects.exists()


def test_no_q_cluster_beside_a_redis_client_is_a_warning_that_naming_redis_ends(settings, monkeypatch):
    monkeypatch.setattr("django_leases.checks.find_spec", lambda name: True)
    del settings.Q_CLUSTER
    assert only_problem().startswith("W003")
    settings.Q_CLUSTER = {"redis": {}}
    assert problems() == []


def test_routers_that_split_our_tables_are_refused(settings):
    class Router:
        def db_for_write(self, model, **hints):
            return "other" if model.__name__ == "Scope" else None

    settings.DATABASE_ROUTERS = [Router()]
    assert only_problem().startswith("E008")


def test_a_developer_who_enqueues_with_no_cluster_is_told_once(db, settings, caplog):
    echo.enqueue()
    assert not caplog.records
    settings.DEBUG = True
    echo.enqueue()
    echo.enqueue()
    assert caplog.text.count("Start one: python manage.py qcluster") == 1
    cluster()
    results._miss_cluster.cache_clear()
    echo.enqueue()
    assert caplog.text.count("Start one") == 1


@pytest.mark.parametrize(
    "use",
    [
        echo.enqueue,
        lambda: echo.enqueue_many([{}]),
        lambda: lease("site").__enter__(),
        snapshot,
        lambda: command("worker_status"),
        lambda: command("leases", "cancel", "1"),
    ],
    ids=["enqueue", "enqueue_many", "lease", "snapshot", "worker_status", "leases"],
)
@pytest.mark.django_db(transaction=True)
def test_missing_tables_say_to_migrate(use):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE django_leases_action RENAME TO hidden")
    try:
        with pytest.raises((DatabaseError, CommandError), match=r"python manage\.py migrate"):
            use()
    finally:
        with connection.cursor() as cursor:
            cursor.execute("ALTER TABLE hidden RENAME TO django_leases_action")


@pytest.mark.parametrize(
    ("app", "arguments"),
    [
        ("django_q", ["worker_status"]),
        ("django_leases", ["shell", "--no-imports", "-c", "from tests.api.tasks import echo; echo.enqueue()"]),
    ],
)
def test_an_app_that_is_left_out_is_named(tmp_path, app, arguments):
    (tmp_path / "forgetful.py").write_text(f"from tests.settings import *\nINSTALLED_APPS.remove({app!r})\n")
    environment = {
        **os.environ,
        "DATABASE_URL": "sqlite://:memory:",
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
    }
    arguments = [sys.executable, "-m", "django", *arguments, "--settings=forgetful"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert f'Add "{app}" to INSTALLED_APPS' in done.stderr
