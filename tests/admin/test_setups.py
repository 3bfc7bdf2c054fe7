"""The pages in projects that are larger, or are set up differently."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from django.contrib.admin import AdminSite
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import path

from django_leases import db, pause
from django_leases.admin import register
from django_leases.models import Action, RoutineWatermark, Sample, Scope
from django_leases.protocol import control
from tests.admin import scene
from tests.admin.visitor import LISTS

own_site = AdminSite(name="ops")
register(own_site)
urlpatterns = [path("ops/", own_site.urls)]


def grow(start, stop):
    for number in range(start, stop):
        for _ in range(3):
            scene.enqueue(f"one:{number}", "free:all")
        scene.routine(f"routine-{number}")
        scene.copy_tick(f"routine-{number}")
        scene.schedules(f"func.{number}")
        scene.cluster(f"host-{number}")
        pause(f"two:{number}")
        scene.fail(scene.start())
        scene.start()


def test_no_page_asks_more_queries_as_the_tables_grow(admin):
    def queries(url):
        admin.open(url)
        with CaptureQueriesContext(connection) as captured:
            admin.open(url)
        return len(captured)

    grow(0, 2)
    urls = [*LISTS, "scope/named/?name=free:all", "action/?state=failed&scope=free:all", "action/waiters/?q=docs"]
    urls += [f"action/{Action.objects.filter(state='waiting').earliest('pk').pk}/change/"]
    urls += [f"routinewatermark/{RoutineWatermark.objects.earliest('pk').pk}/change/"]
    few = {url: queries(url) for url in urls}
    grow(2, 12)
    assert {url: queries(url) for url in urls} == few


def test_the_list_of_scopes_reaches_each_one_once(admin):
    Scope.objects.bulk_create(Scope(name=f"tenant:{number:03}") for number in range(70))
    scene.enqueue("tenant:069")
    first = admin.open("scope/", q="TENANT:0")
    names = [scope["name"] for page in (first, first.follow("Next page")) for scope in page.context["scopes"]]
    assert names == [f"tenant:{number:03}" for number in (69, *range(69))]


def test_counts_that_are_cut_short_are_marked(admin, monkeypatch):
    monkeypatch.setattr("django_leases.admin.scopes.MOST_LINES", 1)
    for number in range(4):
        scene.enqueue("site", f"tenant:{number}")
    assert "site 0/3 2+" in admin.open("scope/")


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_shown_in_the_projects_zone(admin, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    pk = scene.enqueue("site")
    Action.objects.update(enqueued_at=1_700_000_000)
    scene.routine("nightly", cron="0 3 * * *", timezone="UTC")
    Sample.objects.create(at=int(db.now()) - 1, running=0, waiting=1, scopes={})
    assert 'title="2023-11-15 07:13:20' in admin.open(f"action/{pk}/change/").html
    assert " 12:00:00" in admin.open("").follow("nightly")


def test_a_language_with_other_separators_changes_counts_but_no_id_or_drawing(admin, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    pk = scene.enqueue("tokens:a", amounts={"tokens:a": 1000})
    Action.objects.filter(pk=pk).update(id=(pk := pk + 123_456))
    token = scene.start().token
    page = admin.open(f"action/{pk}/change/")
    assert "× 1.000" in page  # noqa: RUF001
    assert re.findall(r"target=([\d.]+)", page.html) == [str(pk), str(token)]
    assert not re.search(r'(x|width)="\d+,', page.html)
    assert 'viewBox="0 0 1000 1"' in admin.open("").html


def test_another_admin_site_gets_pages_that_link_to_itself(admin, settings):
    settings.ROOT_URLCONF = __name__
    scene.enqueue("site")
    scene.schedules()
    page = admin.open("/ops/django_leases/").press("Pause site")
    assert page.url == "/ops/django_leases/"
    assert "site is paused" in page.follow("Waiters")
    assert "send_digest" in page.follow("Duplicates")


def test_other_apps_keep_their_index(admin):
    assert "Groups" in admin.open("/admin/auth/")


def test_under_atomic_requests_an_operation_commits_by_itself(transactional_db, admin, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    real, atomic = control.pause, []
    monkeypatch.setattr(control, "pause", lambda scope: (atomic.append(connection.in_atomic_block), real(scope)))
    assert "site paused" in admin.open("").press("Pause site")
    assert atomic == [False]


@pytest.mark.sqlite
def test_with_the_tables_on_a_second_database(tmp_path):
    command = [sys.executable, "-m", "tests.admin.second_database", str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "Paused site. What is running goes on.\nCancelled.\n"), done.stderr
