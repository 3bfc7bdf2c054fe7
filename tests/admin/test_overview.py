from django.db.models import F

from django_leases import db, pause
from django_leases.admin.chart import Hour
from django_leases.models import Action, Sample, Scope
from tests.admin import scene


def test_with_no_cluster_it_says_how_to_start_one(admin):
    page = admin.open("")
    assert "No workers are running" in page
    assert "<code>python manage.py qcluster</code>" in page.html
    assert "No activity was recorded" in page
    assert "No routine is registered" in page


def test_an_idle_cluster_is_well(admin):
    scene.cluster(workers=8, idle=8)
    page = admin.open("")
    assert "All is well" in page
    assert "worker-1:4000 queue default 0/8" in page


def test_it_names_the_bottleneck_first_and_leads_to_its_limit(admin, settings):
    settings.LEASES = {"LIMITS": scene.LIMITS}
    scene.busy()
    page = admin.open("")
    assert "Work is flowing, up to a limit" in page
    assert "provider:openai is full, 4/4" in page
    assert "Running 9 Waiting 142 Deferred 1 Scheduled 2 Failed 1 Stranded 0" in page
    assert "Oldest wait provider:openai full 4/4 142" in page
    assert "provider:anthropic overridden 5/8 5 of 50/m" in page
    assert "docs.tasks.sync_inbox Every 5 min" in page
    assert 'name="limit" value="4 slots"' in page.follow("Change the limit").html
    assert len(page.follow("Failed 1").ids) == 1


def test_a_pause_that_holds_work_up_is_ended_from_the_banner(admin):
    scene.cluster()
    pause("site")
    scene.enqueue("site")
    page = admin.open("")
    assert "Work is waiting" in page
    assert "Resume" in page.html.partition('class="tiles"')[0]
    page.press("Resume site")
    assert not Scope.objects.get(name="site").paused


def test_a_quiet_paused_scope_is_shown_among_many_busy_ones(admin):
    for number in range(20):
        scene.enqueue(f"tenant:{number}")
    pause("provider:quiet")
    assert "provider:quiet paused" in admin.open("")


def test_stranded_work_and_duplicate_chains_lead_to_their_pages(admin):
    scene.cluster()
    pause("site")
    old, _new = scene.enqueue("site"), scene.enqueue("site")
    Action.objects.filter(pk=old).update(since=F("since") - 2 * 86400)
    assert admin.open("").follow("See who waits").ids == [old]
    scene.routine("nightly")
    scene.copy_tick("nightly")
    assert "nightly 2 chains" in admin.open("").follow("See the duplicates")


def test_the_chart_averages_each_minute_and_takes_a_gap_for_idleness(admin):
    now = int(db.now())
    for age, held, waiting in (4000, 4, 999), (1830, 4, 80), (30, 1, 10), (15, 2, 30):
        Sample.objects.create(at=now - age, running=held, waiting=waiting, scopes={"site": [held, 4, waiting]})
    charts = Hour(now).charts()
    assert [(n, m["waiting"], m["used"]) for n, m in enumerate(charts["minutes"]) if m["waiting"]] == [
        (29, 80, "site 100%"),
        (59, 20, "site 38%"),
    ]
    assert charts["waiting"].split()[28:31] == ["28,100.0", "29,0.0", "30,100.0"]
    assert "peak 80" in admin.open("")
