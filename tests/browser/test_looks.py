"""Every page, in each theme and on a phone. With SCREENSHOTS=folder, a picture of each is saved there."""

import os
from pathlib import Path

import pytest

from django_leases.models import Action, RoutineWatermark
from tests.admin import scene

LISTS = {
    "overview": "",
    "waiters": "action/waiters/",
    "actions": "action/",
    "scopes": "scope/",
    "scope": "scope/named/?name=provider:openai",
    "slots": "leaseslot/",
    "routines": "routinewatermark/",
    "duplicates": "routinewatermark/duplicates/",
}
LOOKS = {"light": ("light", 1440), "dark": ("dark", 1440), "phone": ("light", 390)}


def look_at(page, name, url):
    response = page.goto(url or "./")
    assert (response.status, response.header_value("content-security-policy")) == (200, "default-src 'self'")
    edges = set()
    for look, (scheme, width) in LOOKS.items():
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        too_wide = "[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).length"
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{look}.png"), full_page=True, animations="disabled")
        assert page.evaluate(too_wide) == 0, f"{name} scrolls sideways: {look}"
        edges.add(page.evaluate("getComputedStyle(document.querySelector('.card')).borderColor"))
    assert len(edges) == 2, f"{name} does not follow the theme"


@pytest.mark.parametrize("state", ["busy", "empty"])
def test_every_page_fits_the_screen_and_follows_the_theme(page, state):
    pages = dict(LISTS)
    if state == "busy":
        pages["failed"] = f"action/{scene.busy()}/change/"
        pages["waiting"] = f"action/{Action.objects.filter(state='waiting').earliest('pk').pk}/change/"
        pages["routine"] = f"routinewatermark/{RoutineWatermark.objects.earliest('pk').pk}/change/"
    for name, url in pages.items():
        if name == "duplicates" and state == "busy":
            scene.copy_tick("docs.tasks.sync_inbox")
            scene.schedules(number=3)
        look_at(page, f"{state}-{name}", url)


def test_the_longest_names_still_fit(page):
    name = "tenant:" + "W" * 193
    for _ in range(6):
        last = scene.enqueue(name, func="f" * 255, text="x" * 5000)
        scene.start("h" * 255)
    scene.routine(name)
    scene.copy_tick(name)
    for label, url in (LISTS | {"scope": f"scope/named/?name={name}", "action": f"action/{last - 1}/change/"}).items():
        look_at(page, f"long-{label}", url)
