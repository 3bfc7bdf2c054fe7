"""The job body that every system runs, and the record that it keeps of itself."""

import asyncio
import functools
import os
import statistics
import struct
import time
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

ROW = struct.Struct("qdd")
STALL_TIMEOUT = 60

now = time.monotonic  # one clock for every process of a machine


class Violation(Exception):
    """The system under test broke a promise, so its figures do not count."""


class Run(NamedTuple):
    number: int
    start: float
    end: float


def folder():
    """The current trial's own folder."""
    return Path(os.environ["BENCHMARK_FOLDER"])


@functools.cache
def _descriptor():
    return os.open(folder() / "runs", os.O_RDWR | os.O_APPEND | os.O_CREAT)


def record(number, start):
    os.write(_descriptor(), ROW.pack(number, start, now()))  # appends of this size do not interleave
    return number


def body(number, seconds):
    start = now()
    if seconds:
        time.sleep(seconds)
    return record(number, start)


async def async_body(number, seconds):
    start = now()
    if seconds:
        await asyncio.sleep(seconds)
    return record(number, start)


def wait_for_runs(count):
    seen, progress_at = 0, now()
    while (recorded := os.fstat(_descriptor()).st_size // ROW.size) < count:
        if recorded > seen:
            seen, progress_at = recorded, now()
        elif now() - progress_at > STALL_TIMEOUT:
            raise Violation(f"stalled after {seen} of {count} jobs")
        time.sleep(0.05)


class Record:
    """The runs so far, or some of them."""

    def __init__(self, runs):
        self.runs = list(runs)
        self.starts = sorted(run.start for run in self.runs)
        self.ends = sorted(run.end for run in self.runs)

    @classmethod
    def read(cls):
        return cls(map(Run._make, ROW.iter_unpack((folder() / "runs").read_bytes())))

    def check(self, numbers, limit):
        ran, expected = Counter(run.number for run in self.runs), Counter(numbers)
        if ran != expected:
            raise Violation(f"{(expected - ran).total()} jobs lost, {(ran - expected).total()} extra runs")
        if self.peak() > limit:
            raise Violation(f"{self.peak()} jobs ran at once under a limit of {limit}")

    def peak(self):
        steps = sorted([(at, 1) for at in self.starts] + [(at, -1) for at in self.ends])
        return max(accumulate(step for _, step in steps))

    def span(self):
        return self.ends[-1] - self.starts[0]

    def rate(self):
        return len(self.runs) / self.span()

    def busy(self, limit):
        """The share of the slots' time that was spent in bodies."""
        return sum(run.end - run.start for run in self.runs) / (limit * self.span())

    def gap(self, limit):
        """How long a freed slot stood empty: the median from the k-th end to the (k + limit)-th start."""
        pairs = zip(self.ends[:-limit], self.starts[limit:], strict=True)
        return statistics.median(start - end for end, start in pairs)
