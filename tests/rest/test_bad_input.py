import json
from urllib.parse import quote

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_leases import register_routine
from django_leases.models import Action, Scope
from tests.rest import tasks
from tests.rest.support import OPERATIONS, PREFIX

# A good value for each field, so that a bad one beside them is what gets refused.
GOOD = {
    "name": "site",
    "scope": "site",
    "scopes": ["site"],
    "limit": 2,
    "func": "tests.rest.tasks.echo",
    "handle": "1-1:x",
    "used": 1,
    "kept": [1],
}
TAKERS = [(method, path, operation.takes._declared_fields) for method, path, operation in OPERATIONS if operation.takes]
BODIES = [(path, fields) for method, path, fields in TAKERS if method == "post"]
BAD_ANYWHERE = [
    '"a\\u0000"',
    '"\\ud800"',
    "1e999",
    "NaN",
    "9" * 5000,
    f'"{"x" * 5000}"',
    "[" * 3000 + "]" * 3000,
    "[[NaN]]",
]


def good(fields):
    return {name: GOOD[name] for name, field in fields.items() if field.required}


@pytest.mark.parametrize(("path", "fields"), BODIES, ids=[path for path, _ in BODIES])
def test_a_bad_value_is_refused_by_name(api, path, fields):
    for name in fields:
        for bad in BAD_ANYWHERE:
            body = json.dumps(good(fields) | {name: "BAD"}).replace('"BAD"', bad)
            refusal = api.send("post", path, body.encode())
            assert (refusal.status_code, list(refusal.json())) == (400, [name]), body[:200]
            assert len(refusal.content) < 1000
    assert not Action.with_callers.exists() and not Scope.objects.exists()


def test_a_bad_parameter_is_refused_by_name(api):
    for path, name in [(path, name) for method, path, fields in TAKERS if method == "get" for name in fields]:
        for bad in "a\0", "9" * 5000:
            assert list(api.get(path, 400, **{name: bad})) == [name]


@pytest.mark.parametrize("body", [b"[]", b"null", b'"site"', b"3", b"{", b"\xff\xfe\xfd", b"[" * 500_000], ids=range(7))
def test_a_body_must_be_a_json_object(api, body):
    refusal = api.send("post", "routines/reconcile/", body)
    assert (refusal.status_code, list(refusal.json())) == (400, ["body"])


def test_an_oversize_body_is_refused(api):
    assert "body" in api.post("actions/", 413, func=GOOD["func"], args=["x" * 3_000_000])
    assert "args" in api.post("actions/", 400, func=GOOD["func"], args=["x" * 2**20])
    api.post("actions/", 202, func=GOOD["func"], args=["x" * 1_000_000])


def test_a_form_is_told_to_be_json(api):
    refusal = api.client.post(f"{PREFIX}scopes/pause/", {"name": "site"})
    assert (refusal.status_code, "application/json" in refusal.json()["body"][0]) == (415, True)


def test_a_chunked_body_is_not_taken_for_an_empty_one(api):
    assert api.send("post", "routines/reconcile/", b"", **{"Transfer-Encoding": "chunked"}).status_code == 411


def test_a_misspelt_field_is_refused_with_a_suggestion(api):
    assert "'dry_run'" in api.post("routines/reconcile/", 400, dryRun=True)["dryRun"][0]
    assert "'state'" in api.get("actions/", 400, State="failed")["State"][0]
    assert api.get("actions/", format="json", api_key="k") == {"results": [], "next": None}


@pytest.mark.parametrize("number", ["0", "9" * 19, "9" * 500])
def test_an_impossible_number_in_a_path_is_refused_by_name(api, number):
    assert "id" in api.get(f"actions/{number}/", 400)
    assert "id" in api.post(f"actions/{number}/retry/", 400)
    assert "token" in api.post(f"leases/{number}/revoke/", 400)


@pytest.mark.parametrize(
    "change",
    [{"scopes": []}, {"scopes": ["nowhere"]}, {"scopes": {"site": 4}}, {"scopes": {"site": 0}}, {"timeout": 11}],
)
def test_a_lease_that_could_never_be_granted_is_no_429(api, change):
    assert list(api.post("leases/", 400, **{"scopes": ["site"], **change})) == list(change)


TEXT = st.text(st.characters(), max_size=12)
LIKELY = st.sampled_from(
    [
        *("site", "tenant:*", "tokens:a", "hourly", "slots", "rate", "size", "tenant", "self", "5/0s", "1/99999999w"),
        *("waiting", "oldest", "9998-12-31T23:59-23:59", "1971-01-01", "0001-01-01", "a:b", "\0", "\ud800", "\x1f"),
        *(f"tests.rest.tasks.{name}" for name in ("echo", "sync", "generate")),
    ]
)
WORDS = LIKELY | TEXT | TEXT.map("tenant:".__add__)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=4,
)


def test_no_input_is_a_server_error(api):
    register_routine("hourly", tasks.echo, every=3600)

    @settings(max_examples=300, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def send(data):
        method, path, fields = data.draw(st.sampled_from(TAKERS))
        names = st.sampled_from(list(fields))
        body = good(fields) | data.draw(st.dictionaries(names, JSON if method == "post" else WORDS, min_size=1))
        if method == "get":
            path += "?" + "&".join(f"{name}={quote(text, errors='surrogatepass')}" for name, text in body.items())
        with transaction.atomic():
            response = api.send(method, path, body if method == "post" else {})
            transaction.set_rollback(True)
        assert response.status_code < 300 or (response.status_code < 500 and response.json().keys() <= fields.keys())

    send()
