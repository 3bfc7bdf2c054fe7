import pytest

from django_leases.models import Action, Scope
from tests.admin import scene

expect = pytest.importorskip("playwright.sync_api").expect


def refresh(page):
    """Moves the page's clock past one refresh."""
    page.clock.run_for(3100)


def tab_to(page, locator):
    for _ in range(80):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"The keyboard does not reach {locator}")


def test_from_the_overview_to_a_higher_limit_by_keyboard_alone(page):
    scene.busy()
    page.goto("./")
    tab_to(page, page.get_by_role("link", name="Change the limit"))
    page.keyboard.press("Enter")
    page.wait_for_url("**/scope/named/*")
    tab_to(page, page.get_by_role("textbox", name="Limit"))
    page.keyboard.type("10\n")
    expect(page.locator(".messagelist")).to_contain_text("Set the limit of provider:openai to 10 slots")
    expect(page.locator(".meter")).to_have_text("4/10")


def test_the_overview_refreshes_itself_and_keeps_the_focus_and_its_buttons_work(page):
    page.clock.install()
    page.goto("./")
    button = page.get_by_role("button", name="Pause webhooks")
    button.focus()
    scene.cluster()
    refresh(page)
    expect(page.locator(".health h2")).to_contain_text("All is well")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume webhooks")).to_be_visible()
    assert Scope.objects.get(name="webhooks").paused


def test_refreshing_can_be_switched_off_and_says_when_it_fails(page):
    page.clock.install()
    page.goto("./")
    page.get_by_label("Live").uncheck()
    page.evaluate("window.asked = 0; const real = fetch; window.fetch = (...all) => (asked++, real(...all)); null")
    refresh(page)
    assert page.evaluate("asked") == 0
    page.context.clear_cookies()
    page.get_by_label("Live").check()
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_an_actions_page_follows_it_to_its_result(page):
    pk = scene.enqueue("site")
    page.clock.install()
    page.goto(f"action/{pk}/change/")
    scene.succeed(scene.start(), "forty-two")
    refresh(page)
    expect(page.get_by_text('"forty-two"')).to_be_visible()


def test_waiters_are_filtered_selected_and_cancelled(page):
    spared, *_ = scene.enqueue("site"), scene.enqueue("webhooks"), scene.enqueue("webhooks")
    page.goto("action/waiters/")
    page.get_by_role("textbox", name="Scope").fill("webhooks")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="Cancel selected").click()
    expect(page.locator(".messagelist")).to_have_text("Cancelled 2 actions.")
    assert Action.objects.get(state="waiting").pk == spared


def test_duplicates_are_collapsed_on_a_phone(page):
    scene.routine("nightly")
    kept = scene.copy_tick("nightly")
    scene.schedules()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("routinewatermark/duplicates/")
    page.get_by_role("button", name="Collapse nightly").click()
    page.get_by_role("button", name="Delete the duplicates").click()
    page.get_by_role("button", name="Yes, go ahead").click()
    expect(page.get_by_text("No schedule has a duplicate")).to_be_visible()
    assert Action.objects.get(tip=True).pk == kept
