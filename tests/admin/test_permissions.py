import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from django_leases.admin.operations import OPERATIONS
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope
from tests.admin import scene
from tests.admin.visitor import LISTS, Visitor

MODELS = {model._meta.model_name: model for model in (Action, LeaseSlot, RoutineWatermark, Scope)}
VIEW = {f"view_{name}" for name in (*MODELS, "schedule")}
EVERY = {f"{verb}_{name}" for verb in ("add", "change", "delete", "view") for name in (*MODELS, "schedule")}
URLS = {f"{model._meta.model_name}/do/{name}/?target=site": op for (model, name), op in OPERATIONS.items()}


@pytest.fixture
def pages(db):
    """Every page of each model, with something on it."""
    scene.enqueue("site")
    scene.start()
    scene.enqueue("one:a")
    scene.routine("nightly")
    scene.copy_tick("nightly")
    scene.schedules()
    Scope.objects.create(name="site")
    rows = [f"{name}/{model.objects.earliest('pk').pk}/change/" for name, model in MODELS.items()]
    return [*LISTS[1:], "scope/named/?name=site", *rows]


@pytest.mark.parametrize("verb", ["view", "change"])
@pytest.mark.parametrize("model", MODELS)
def test_a_permission_opens_the_pages_of_its_model_and_no_others(staff, pages, model, verb):
    visitor = staff(f"{verb}_{model}")
    assert [url for url in pages if visitor.get(url).status_code != 403] == [
        url for url in pages if url.startswith(f"{model}/")
    ]


def test_strangers_are_sent_to_log_in(client, pages):
    stranger = Visitor(client)
    responses = [*map(stranger.get, ["", *pages]), *map(stranger.post, URLS)]
    assert {response.url.partition("?")[0] for response in responses} == {"/admin/login/"}


@pytest.mark.parametrize("missing", ["view_action", "view_scope", "view_routinewatermark"])
def test_the_overview_is_for_those_who_may_see_all_that_it_shows(staff, pages, missing):
    assert "No workers are running" in staff(*VIEW).open("")
    plain = staff(*VIEW - {missing}).open("")
    assert "Lease slots" in plain
    assert "No workers" not in plain
    assert staff().get("").status_code == 404


def test_a_viewer_is_offered_no_button(staff, pages):
    viewer = staff(*VIEW)
    assert [url for url in ["", *pages] if "/do/" in viewer.open(url).html] == []


def test_schedules_are_shown_only_with_their_own_permission(staff, pages):
    assert "send_digest" in staff(*VIEW).open("routinewatermark/duplicates/")
    assert "send_digest" not in staff(*VIEW - {"view_schedule"}).open("routinewatermark/duplicates/")


@pytest.mark.parametrize("url", URLS)
def test_an_operation_needs_its_permission_a_post_and_a_csrf_token(staff, admin_user, url):
    needed = URLS[url].permission.partition(".")[2] or f"change_{url.partition('/')[0]}"
    assert staff(*EVERY - {needed}).post(url, confirmed="yes").status_code == 403
    careless = Client(enforce_csrf_checks=True)
    careless.force_login(admin_user)
    assert Visitor(careless).post(url, confirmed="yes").status_code == 403
    assert Visitor(careless).get(url).status_code == 405
    assert not LogEntry.objects.exists()
    assert staff(needed).post(url, confirmed="yes").status_code == 302


@pytest.mark.parametrize("name", MODELS)
def test_not_even_a_superuser_can_add_edit_or_delete_a_row(admin, pages, name):
    rows = MODELS[name].objects.order_by("pk")
    before, pk = list(rows.values()), rows[0].pk
    assert admin.post(f"{name}/add/").status_code == 403
    assert admin.post(f"{name}/{pk}/delete/", post="yes").status_code == 403
    assert admin.post(f"{name}/{pk}/change/", name="x", state="failed").status_code == 405
    assert admin.post(f"{name}/", action="delete_selected", _selected_action=pk, post="yes").status_code == 405
    assert admin.post(f"{name}/do/delete/?target={pk}").status_code == 404
    assert list(rows.values()) == before


@pytest.mark.parametrize("elsewhere", ["https://example.com/", "//example.com/", "javascript:void(0)", "/a\nb"])
def test_an_operation_never_returns_to_another_site(admin, elsewhere):
    assert admin.post("scope/do/pause/?target=site", next=elsewhere).url == "/admin/django_leases/scope/"
