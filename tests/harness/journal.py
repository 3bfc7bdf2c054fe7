"""What bodies did, in their own words: a file that every process appends to, outside the database."""

import json
import math
import os
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tests.harness.processes import alive
from tests.harness.waiting import PATIENCE, wait_until

DIRECTORY_VARIABLE = "HARNESS_DIRECTORY"
BEAT = 0.05


@dataclass(kw_only=True)
class Run:
    """One execution of a body. Times are `time.monotonic()`, which the processes of a machine share."""

    label: str
    pid: int
    group: int
    token: int | None
    details: dict
    started: float
    last_seen: float
    outcome: str | None = None  # "returned" or an exception's name; None while running, or if killed

    @property
    def ended(self):
        """A killed body ended at its last sign of life."""
        return math.inf if self.outcome is None and alive(self.pid) else self.last_seen


def peak(runs):
    """The largest number of these runs that overlapped."""
    steps = sorted(step for run in runs for step in [(run.started, 1), (run.ended, -1)])
    return max(accumulate(change for _, change in steps), default=0)


class Journal:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.path = self.directory / "journal.jsonl"
        self._offset = 0
        self._runs = {}
        self._notes = []

    @classmethod
    def current(cls):
        """The journal of the site that started this process."""
        return cls(os.environ[DIRECTORY_VARIABLE])

    # Writing

    def note(self, event, **fields):
        entry = {"event": event, "pid": os.getpid(), "time": time.monotonic(), **fields}
        with self.path.open("ab", buffering=0) as file:  # one write, so lines never interleave
            file.write(json.dumps(entry).encode() + b"\n")

    @contextmanager
    def run(self, label, token=None, **details):
        """Record the block as a run. Yields a function that records a sign of life."""
        run = uuid.uuid4().hex
        self.note("start", run=run, label=label, group=os.getpgrp(), token=token, details=details)
        try:
            yield lambda: self.note("beat", run=run)
        except BaseException as error:
            self.note("end", run=run, outcome=type(error).__name__)
            raise
        self.note("end", run=run, outcome="returned")

    def hold(self, label, token=None, seconds=0, gate=None, **details):
        """Be a run that lasts for `seconds`, and until the gate is open."""
        with self.run(label, token, **details) as beat:
            deadline = time.monotonic() + seconds
            while (left := deadline - time.monotonic()) > 0 or (gate and not self.is_open(gate)):
                time.sleep(left if 0 < left < BEAT else BEAT)
                beat()

    # Gates: how a test tells a running process to go on

    def open(self, gate):
        (self.directory / f"{gate}.gate").touch()

    def close(self, gate):
        (self.directory / f"{gate}.gate").unlink()

    def is_open(self, gate):
        return (self.directory / f"{gate}.gate").exists()

    # Reading

    def runs(self, prefix=""):
        """The runs whose label starts with `prefix`, in the order that they started."""
        self._read()
        runs = (run for run in self._runs.values() if run.label.startswith(prefix))
        return sorted(runs, key=lambda run: run.started)

    def labels(self, prefix=""):
        return [run.label for run in self.runs(prefix)]

    def peak(self, prefix=""):
        return peak(self.runs(prefix))

    def notes(self, event):
        self._read()
        return [entry for entry in self._notes if entry["event"] == event]

    def started(self, prefix="", count=1, timeout=PATIENCE):
        """Wait for `count` runs to have started, and return all that have."""
        wait_until(lambda: len(self.runs(prefix)) >= count, timeout)
        return self.runs(prefix)

    def ended(self, prefix="", count=1, timeout=PATIENCE):
        """Wait for `count` runs to have ended, and return all that have started."""
        wait_until(lambda: sum(run.outcome is not None for run in self.runs(prefix)) >= count, timeout)
        return self.runs(prefix)

    def _read(self):
        with self.path.open("a+b") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        for entry in map(json.loads, lines):
            if entry["event"] == "start":
                fields = {name: entry[name] for name in ["label", "pid", "group", "token", "details"]}
                self._runs[entry["run"]] = Run(**fields, started=entry["time"], last_seen=entry["time"])
            elif entry["event"] in {"beat", "end"}:
                run = self._runs[entry["run"]]
                run.last_seen, run.outcome = entry["time"], entry.get("outcome")
            else:
                self._notes.append(entry)
