"""All that a routine is declared with, in the form that its row keeps."""

import json
from dataclasses import asdict, dataclass
from itertools import islice, takewhile
from typing import Self

from django_leases.calls import Call
from django_leases.declare.triggers import Cron, Interval, Trigger

MISSED = ("once", "skip", "all")
# How many missed ticks `missed="all"` makes up for: the latest ones.
MAX_CATCH_UP = 100
# A tick is missed if no cluster saw it for this long, or until the next one was due.
MISSED_AFTER = 60


@dataclass(frozen=True, slots=True)
class Declaration:
    trigger: Trigger
    missed: str
    overlap: bool
    call: Call

    def dumps(self) -> str:
        return json.dumps({**asdict(self), "call": self.call._asdict()})

    @classmethod
    def loads(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            trigger = (Cron if "cron" in stored["trigger"] else Interval)(**stored["trigger"])
            next(trigger.ticks(0))
            return cls(trigger, stored["missed"], stored["overlap"], Call(**stored["call"]))
        except Exception as error:
            raise ValueError(f"The routine's stored declaration cannot be read: {error!r}") from None

    def next_tick(self, last: float | None, now: float) -> float:
        """The tick that follows `last`. Those that have passed meanwhile count only with `missed="all"`."""
        if last is not None and self.missed == "all":
            passed = takewhile(lambda tick: tick > last, self.trigger.ticks(now + 0.001, backwards=True))
            if latest := list(islice(passed, MAX_CATCH_UP)):
                return latest[-1]
        return next(self.trigger.ticks(max(now, last or 0)))

    def skips(self, tick: float, seen: float) -> bool:
        return self.missed == "skip" and seen >= min(tick + MISSED_AFTER, next(self.trigger.ticks(tick)))
