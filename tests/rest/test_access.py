from base64 import b64encode

import pytest
from django.test import Client

from tests.rest.support import OPERATIONS, PREFIX, Api, account

VIEW_ALL = ["view_scope", "view_action", "view_routinewatermark"]
NEEDS = {
    ("get", "status/"): VIEW_ALL,
    ("get", "metrics/"): VIEW_ALL,
    ("get", "scopes/"): ["view_scope"],
    **{("post", f"scopes/{verb}/"): ["change_scope"] for verb in ("limit", "reset", "pause", "resume")},
    ("get", "actions/"): ["view_action"],
    ("get", "actions/1/"): ["view_action"],
    ("post", "actions/"): ["add_action"],
    **{("post", f"actions/{verb}/"): ["change_action"] for verb in ("cancel", "retry", "1/cancel", "1/retry")},
    ("get", "routines/"): ["view_routinewatermark"],
    ("get", "routines/duplicates/"): ["view_routinewatermark"],
    **{
        ("post", f"routines/{verb}/"): ["change_routinewatermark"]
        for verb in ("run", "pause", "resume", "reconcile", "collapse")
    },
    ("get", "schedules/duplicates/"): ["view_schedule"],
    ("post", "schedules/collapse/"): ["delete_schedule"],
    ("get", "leases/"): ["view_leaseslot"],
    **{("post", f"leases/{verb}"): ["add_leaseslot"] for verb in ("", "renew/", "settle/", "release/")},
    ("post", "leases/1/revoke/"): ["change_leaseslot"],
}
EVERY = {name for names in NEEDS.values() for name in names}


def test_nothing_is_open_to_strangers_or_to_accounts_without_permissions(db):
    staff = account()
    staff.is_staff = True
    for api in Api(), Api(staff):
        assert {api.send(method, path, {}).status_code for method, path, _ in OPERATIONS} == {403}
        assert api.client.head(f"{PREFIX}status/").status_code == api.client.options(PREFIX).status_code == 403


def test_each_operation_needs_its_own_permissions_and_no_more(db):
    assert {(method, path) for method, path, _ in OPERATIONS} == {*NEEDS, ("get", ""), ("get", "schema/")}
    without = {name: Api(account(*EVERY - {name})) for name in EVERY}
    for (method, path), needed in NEEDS.items():
        assert Api(account(*needed)).send(method, path, {}).status_code != 403
        for name in needed:
            refusal = without[name].send(method, path, {})
            assert (refusal.status_code, name in refusal.json()["detail"]) == (403, True)


def test_head_needs_what_get_needs(db):
    api = Api(account("view_scope"))
    assert [api.client.head(PREFIX + path).status_code for path in ("scopes/", "actions/")] == [200, 403]


def test_nothing_changes_by_get(api):
    assert api.client.get(f"{PREFIX}scopes/pause/", {"name": "site"}).status_code == 405


def test_the_projects_authentication_is_used(db, settings):
    settings.REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.BasicAuthentication"]}
    user = account("view_scope", name="go")
    user.set_password("secret")
    user.save()
    api = Api()
    api.client.force_login(user)
    refusal = api.send("get", "scopes/", {})
    assert (refusal.status_code, refusal["WWW-Authenticate"][:5]) == (401, "Basic")
    assert api.send("get", "scopes/", {}, Authorization=f"Basic {b64encode(b'go:secret').decode()}").status_code == 200


def test_a_session_needs_its_csrf_token(db):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(account("change_scope"))
    browser.cookies["csrftoken"] = token = "t" * 32
    request = {"path": f"{PREFIX}scopes/pause/", "data": {"name": "site"}, "content_type": "application/json"}
    assert browser.post(**request).status_code == 403
    assert browser.post(**request, headers={"X-CSRFToken": token}).status_code == 200


@pytest.mark.parametrize("path", ["status/", "metrics/"])
def test_no_cache_may_keep_an_answer(api, path):
    assert "no-store" in api.send("get", path, {})["Cache-Control"]


def test_the_projects_throttles_spare_a_holder(api, settings):
    settings.REST_FRAMEWORK = {"DEFAULT_THROTTLE_CLASSES": [f"{__name__}.Closed"]}
    refusal = api.client.get(f"{PREFIX}scopes/")
    assert (refusal.status_code, refusal["Retry-After"]) == (429, "7")
    handle = api.acquire(["site"])["handle"]
    api.post("leases/renew/", handle=handle)
    api.post("leases/release/", 204, handle=handle)


class Closed:
    def allow_request(self, request, view):
        return False

    def wait(self):
        return 7
