import pytest
from django_q.conf import Conf

from tests.harness import Site


@pytest.fixture
def site(transactional_db, tmp_path):
    with Site(tmp_path) as site:
        yield site
        print(site.logs())  # pytest shows this when the test has failed


@pytest.fixture
def journal(site):
    return site.journal


@pytest.fixture
def faulty_broker(site, monkeypatch):
    path = "tests.harness.brokers.FaultyBroker"
    site.configure(Q_CLUSTER={"broker_class": path})
    monkeypatch.setattr(Conf, "BROKER_CLASS", path)
