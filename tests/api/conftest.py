import pytest

from django_leases.declare import registry
from tests.api import tasks


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """Keeps other test modules' routines out of drain(), and these tests' declarations out of theirs."""
    registry.discover()
    monkeypatch.setattr(registry, "routines", {})
    monkeypatch.setattr(registry, "tasks", dict(registry.tasks))


@pytest.fixture
def ran(db):
    """The labels of the bodies that have started, in order."""
    tasks.RAN.clear()
    return tasks.RAN


@pytest.fixture
def configure(settings):
    """Adds limits, and other keys of LEASES, to the suite's."""

    def configure(limits=(), **keys):
        settings.LEASES = {**settings.LEASES, "LIMITS": {**settings.LEASES["LIMITS"], **dict(limits)}, **keys}

    return configure
