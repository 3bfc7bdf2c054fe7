"""All that the judge knows, read from a run's journal. Times are `time.monotonic()`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.harness.journal import Run


@dataclass(kw_only=True)
class Fault:
    kind: str
    began: float
    ended: float
    effect: str = ""  # kill, freeze, outage, disconnect or limit; anything else excuses nothing
    group: int | None = None  # the host that it struck; None for all
    pid: int | None = None  # the process that it struck; None for the whole host
    scope: str = ""
    slots: int = 0

    def strikes(self, run):
        return self.group in (None, run.group) and self.pid in (None, run.pid)


class Crash(NamedTuple):
    """An attempt that the product says it lost."""

    pid: int
    granted: float
    noticed: float


@dataclass
class Outcome:
    """What the product says became of an action. The judge believes none of it."""

    state: str
    token: int | None = None  # the result that it kept
    crashes: list[Crash] = field(default_factory=list)


@dataclass
class Batch:
    """Actions that were enqueued in one transaction."""

    fate: str  # committed, rolled back or in doubt
    kinds: dict[str, str]  # by label


@dataclass(kw_only=True)
class Record:
    runs: list[Run] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by label
    lost: dict[str, bool] = field(default_factory=dict)  # what each lease() said after its block, by label
    errors: list[dict] = field(default_factory=list)  # that reached a caller: what, pid, began and time
    groups: dict[int, int] = field(default_factory=dict)  # by pid
    remarks: list[tuple[str, str]] = field(default_factory=list)  # violations that only the run could see
    epoch: float = 0  # the time of day when the monotonic clock read 0
    calm: float = 0  # when the last fault had ended
    closed: float = 0  # when the clusters were asked to stop

    @classmethod
    def read(cls, journal):
        [end] = journal.notes("closed")
        runs = journal.runs()
        return cls(
            runs=runs,
            batches=[Batch(note["fate"], note["kinds"]) for note in journal.notes("enqueued")],
            faults=[Fault(**note["fault"]) for note in journal.notes("fault")],
            outcomes={
                label: Outcome(state, token, [Crash(*crash) for crash in crashes])
                for label, state, token, crashes in end["outcomes"]
            },
            lost={note["label"]: note["lost"] for note in journal.notes("released")},
            errors=journal.notes("error"),
            groups={note["pid"]: note["group"] for note in journal.notes("worker")},
            remarks=[(note["kind"], note["text"]) for note in journal.notes("remark")],
            **{name: end[name] for name in ["epoch", "calm", "closed"]},
        )
