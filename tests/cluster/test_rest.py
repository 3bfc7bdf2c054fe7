"""The REST API, with real workers on the other side."""

import pytest
from django.contrib.auth.models import User

from tests.app.tasks import at_most_once, work
from tests.cluster.support import cause, succeeded
from tests.harness import stays
from tests.rest.support import Api


@pytest.fixture
def api(site):
    return Api(User.objects.create(username="operator", is_superuser=True))


def test_a_rest_lease_and_a_cluster_share_a_limit(site, journal, api):
    site.cluster().ready()
    held = api.acquire(["one:a"])
    result = work.enqueue("job", ["one:a"], gate="finish")
    assert stays(lambda: not journal.runs(), 1)
    api.post("leases/release/", 204, handle=held["handle"])
    [run] = journal.started()
    assert run.token > held["token"]
    api.post("leases/", 429, scopes=["one:a"])
    journal.open("finish")
    assert succeeded(result)


def test_revoking_a_lease_stops_its_body(site, journal, api):
    site.cluster()
    result = at_most_once.enqueue("job", gate="never")
    [run] = journal.started()
    api.post(f"leases/{run.token}/revoke/", 204)
    assert [run.outcome for run in journal.ended()] == ["LeaseLost"]
    assert "revoked" in cause(result)
