"""Odd names, corrupt rows and wrong addresses."""

import re

import pytest
from django.db.models import F

from django_leases import db, pause
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Sample, Scope, State
from tests.admin import scene
from tests.admin.visitor import LISTS

MARKUP = "<i a=\"'>&"
ODD = [MARKUP, "a/b/../?c=d#e%2F +", "bell\x07\x1b[31m\u202e", "two\nlines ", "Köln 🦊"]


def every_page(admin):
    urls = [
        f"{m._meta.model_name}/{row.pk}/change/" for m in (Action, RoutineWatermark, Scope) for row in m.objects.all()
    ]
    return [admin.open(url) for url in [*LISTS, *urls]]


def test_users_text_stays_text_on_every_page(admin):
    text = f"{MARKUP}\x1b\u202e"
    scene.cluster(text)
    for _ in range(3):
        scene.enqueue(f"one:{text}", func=text, **{text: f"{text}\0\ud800"})
    scene.fail(scene.start(text), f"{text}\0\ud800")
    scene.succeed(scene.start(text), f"{text}\0\ud800")
    scene.start(text)
    scene.enqueue(f"one:{text}")
    pause(f"one:{text}")
    scene.routine(text)
    scene.copy_tick(text)
    scene.schedules(text)
    Sample.objects.create(at=int(db.now()) - 1, running=1, waiting=1, scopes={text: [1, 1, 1]})
    question = admin.open("scope/named/", name=f"one:{text}").press("Cancel all unfinished")
    for page in [*every_page(admin), admin.open("action/", q=text, scope=text), question, question.confirm()]:
        assert not re.search("<i |[\0\x1b\u202e]", page.html), page.url
        assert not re.search(r"<script|<style|\s(style|on\w+)=", page.html), page.url
    assert rf"{MARKUP}\x1b\u202e" in admin.open("scope/")


@pytest.mark.parametrize("name", ODD)
def test_buttons_and_links_reach_exactly_the_name_that_they_show(admin, name):
    scope, waiter = f"one:{name}", scene.enqueue(f"one:{name}")
    scene.routine(name)
    page = admin.open("scope/")
    assert page.follow("1").ids == [waiter]
    page.press(next(label for label in page.buttons if label.startswith("Pause one:") and label != "Pause one:*"))
    assert Scope.objects.get(paused=True).name == scope
    page = admin.open("routinewatermark/")
    page.press(next(label for label in page.buttons if label.startswith("Pause")))
    assert RoutineWatermark.objects.get().paused


@pytest.mark.parametrize(
    "damage",
    [
        {"arguments": "{not json", "result": "[" * 5000, "amounts": "7", "history": "3"},
        {"arguments": "[1]", "line": "", "history": '[{"started": "x", "ended": null}, {"error": 5}]'},
        {"history": '[{"outcome": [], "started": 1, "ended": 1e999}, {"outcome": {}, "started": 1, "ended": 2}]'},
        {"since": -1e300, "enqueued_at": 1e300, "run_after": 1e300, "started_at": -1e18, "tick_at": 1e300},
        {"admit_at": 1e300, "stop": "what"},
    ],
    ids=["json", "shapes", "attempts", "times", "plans"],
)
def test_corrupt_rows_break_no_page(admin, damage):
    scene.cluster()
    for _ in range(4):
        scene.enqueue("one:a")
    scene.succeed(scene.start())
    scene.fail(scene.start(), state=State.DEFERRED, delay=60)
    scene.start()
    scene.routine("nightly")
    scene.copy_tick("nightly")
    Action.objects.update(**damage)
    RoutineWatermark.objects.update(declaration="{")
    Scope.objects.create(name="site", override="{")
    now = int(db.now())
    for age, scopes in enumerate([[], {"a": 1}, {"a": ["x", 1, 1]}, {"a": [1, 0, 1]}], 1):
        Sample.objects.create(at=now - age, running=0, waiting=-1, scopes=scopes)
    assert len(every_page(admin)) == len(LISTS) + 8
    assert "cannot be read" in admin.open("routinewatermark/").press("Run now nightly")


def test_a_slot_whose_holder_is_gone_or_has_expired_is_marked(admin):
    gone, late = scene.enqueue("site"), scene.enqueue("site")
    scene.start(), scene.start()
    Action.objects.filter(pk=gone).delete()
    Action.objects.filter(pk=late).update(expires_at=F("expires_at") - 3600)
    page = admin.open(f"leaseslot/{LeaseSlot.objects.earliest('pk').pk}/change/")
    assert "Nobody: a cluster will free it" in page
    assert f"#{late} expired" in page


@pytest.mark.parametrize("url", [*LISTS[1:-1], "scope/named/"])
@pytest.mark.parametrize("value", ["\0", "9" * 300])
def test_a_wrong_address_is_explained(admin, url, value):
    fields = ["q", "scope", "routine", "page", "id", "since", "name", "state", "reason", "show"]
    page = admin.open(url, **dict.fromkeys(fields, value))
    assert 'errornote">name:' in page.html or 'class="error"' in page.html


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("action/", "call its enqueue()"),
        ("action/waiters/", "Nothing is waiting"),
        ("scope/", "No scope is declared"),
        ("leaseslot/", "No slot is held"),
        ("routinewatermark/", "@routine(every=300)"),
        ("routinewatermark/duplicates/", "No routine has a duplicate chain"),
        ("scope/named/?name=site", "does not declare this scope"),
    ],
)
def test_an_empty_page_says_what_belongs_there(admin, settings, url, advice):
    settings.LEASES = {"LIMITS": {}}
    assert advice in admin.open(url)
