"""All that a routine is declared with, in the form that its row keeps."""

import json
from collections import deque
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from django_leases import calls, lines, values
from django_leases.calls import Call
from django_leases.declare.triggers import Cron, Interval, Trigger
from django_leases.exceptions import InvalidInput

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
        stored = {"trigger": asdict(self.trigger), "missed": self.missed, "overlap": self.overlap}
        return json.dumps({**stored, "call": self.call._asdict()})

    @staticmethod
    @lru_cache(256)
    def loads(text: str) -> Declaration:
        """Trusts nothing: a row that was edited by hand must fail here, and not amid other routines' writes."""
        try:
            stored = json.loads(text)
            missed = MISSED[MISSED.index(stored["missed"])]
            return Declaration(_trigger(stored["trigger"]), missed, bool(stored["overlap"]), _call(stored["call"]))
        except Exception as error:
            raise InvalidInput(f"The routine's stored declaration cannot be read: {error!r}", "name") from None

    def next_tick(self, last: float, now: float, free_since: float | None = None) -> float:
        """The tick that follows `last`, whose run held the chain up until `free_since`, or until now."""
        if self.missed != "all":
            return next(self.trigger.ticks(max(last, min(now, free_since or now))))
        # Ever further back, so that a year's outage costs no more than a day's.
        start, span, passed = now, float(MAX_CATCH_UP), deque[float]()
        while start > last and len(passed) < MAX_CATCH_UP:
            start, span = max(last, now - span), span * 2
            passed = deque(takewhile(lambda tick: tick <= now, self.trigger.ticks(start)), MAX_CATCH_UP)
        return passed[0] if passed else next(self.trigger.ticks(last))

    def skips(self, tick: float, seen: float) -> bool:
        return self.missed == "skip" and seen >= min(tick + MISSED_AFTER, next(self.trigger.ticks(tick)))


def _trigger(stored: dict[str, Any]) -> Trigger:
    if "cron" not in stored:
        return Interval(values.seconds(stored["every"], "every", least=1), values.seconds(stored["offset"], "offset"))
    trigger = Cron(**stored)
    next(trigger.ticks(0))
    return trigger


def _call(stored: dict[str, Any]) -> Call:
    call = Call(**stored)
    json.loads(call.arguments)
    for name in lines.queue_of(call.line), *lines.scopes_of(call.line):
        values.name(name, "line")
    return Call(
        values.name(call.func, "func"),
        call.arguments,
        *calls.place(lines.queue_of(call.line), lines.needs_of(call.line, call.amounts)),
        values.count(call.tier, "tier", least=-100, most=100),
        values.count(call.max_crashes, "max_crashes", least=0),
    )
