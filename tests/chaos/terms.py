"""What a run promises: its limits, its policies, and how much time the judge allows."""

from typing import NamedTuple

TTL = 6
SLOTS = {"site": 5, "pool": 5, "slow": 3} | {f"provider:{name}": 2 for name in "abc"}
SLOTS |= {f"tenant:{number}": 1 for number in range(12)}
METERED, RATE, WINDOW = "metered", 40, 5

# A lease is renewed with three quarters of its TTL left, and given up with a fifth left.
# So a holder that was cut off for less than this has no reason to lose it.
LAPSE = 0.45 * TTL
# How long a process that nothing hinders may take from a grant to the body, or from the body to the commit.
STEP = 1.5


class Policy(NamedTuple):
    retries: int = 0
    max_crashes: int = 2
    timeout: float | None = None


POLICIES = {
    "plain": Policy(),
    "awaiting": Policy(),
    "flaky": Policy(retries=2),
    "fragile": Policy(max_crashes=0),
    "overdue": Policy(retries=1, timeout=0.3),
    "tick": Policy(),
}


class Beat(NamedTuple):
    every: int
    missed: str
    overlap: bool


ROUTINES = {
    "steady": Beat(1, "once", overlap=False),
    "complete": Beat(2, "all", overlap=False),
    "crowded": Beat(1, "skip", overlap=True),
}
