import pytest

from django_leases.declare import registry
from tests.protocol.support import set_clock
from tests.routines import support


@pytest.fixture(autouse=True)
def no_routines_in_code():
    """Each test declares its own."""
    registry.discover()
    others = dict(registry.routines)
    registry.routines.clear()
    support.runs.clear()
    support.during.clear()
    yield
    registry.routines.clear()
    registry.routines.update(others)


@pytest.fixture
def clock(db):
    set_clock(support.START)
