"""Real processes for tests: a `Site` starts them, and its `Journal` holds what their bodies did."""

from tests.harness.journal import Journal, Run, peak
from tests.harness.processes import alive, kill
from tests.harness.site import Site
from tests.harness.waiting import stays, wait_until

__all__ = ["Journal", "Run", "Site", "alive", "kill", "peak", "stays", "wait_until"]
