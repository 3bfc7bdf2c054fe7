"""A limit: how many slots a scope has, and its rate."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from django_leases import values
from django_leases.exceptions import InvalidInput

_MOST_CHARACTERS = 100
_RATE = re.compile(r"([0-9,_]+) ?/ ?([0-9.]*) ?([a-z]+)")
_SLOTS_AND_RATE = re.compile(r"([0-9]+|none)(?: ?slots?)?,? ([0-9].*/.*|none)")


@dataclass(frozen=True, slots=True)
class Rate:
    units: int
    window: float

    @classmethod
    def parse(cls, value: object) -> Self:
        if (match := _RATE.fullmatch(_tidy(value))) and match[3] in values.UNITS:
            window = values.seconds(f"{match[2] or 1}{match[3]}", "rate", least=0.01)
            return cls(values.count(match[1], "rate"), window)
        raise InvalidInput(
            f'{values.shown(value)} is no rate. Write "50/m", "5/2s" or "1000/h"; the units are s, m, h, d and w.',
            "rate",
        )

    @property
    def margin(self) -> float:
        """How much longer than the window a start counts: a body begins a little after its grant."""
        return min(0.25, self.window / 20)

    def __str__(self) -> str:
        size, unit = values.span(self.window).split()
        return f"{self.units}/{'' if size == '1' else size}{unit[0]}"


@dataclass(frozen=True, slots=True)
class Limit:
    slots: int | None = None
    rate: Rate | None = None

    @classmethod
    def parse(cls, value: object, over: Limit | None = None) -> Self:
        """Reads 3, "3", "50/m", "3 50/m", None or {"slots": 3, "rate": "50/m"}. What it leaves out is as in `over`."""
        if value is None or isinstance(value, str):
            value = _parts("none" if value is None else value)
        elif not isinstance(value, Mapping):
            value = {"slots": value}
        parts = {str(key).strip().lower(): part for key, part in value.items()}
        if not parts or parts.keys() - {"slots", "rate"}:
            raise InvalidInput(f'A limit has the keys "slots" and "rate", not {values.shown([*value])}.', "limit")
        whole = (over or cls()).as_dict() | parts
        slots, rate = whole["slots"], whole["rate"]
        if slots in (0, "0"):
            raise InvalidInput("A limit needs a slot. To let nothing start in a scope, pause it.", "slots")
        return cls(
            None if slots is None else values.count(slots, "slots"),
            None if rate is None else Rate.parse(rate),
        )

    @property
    def capacity(self) -> int:
        """The largest amount that could ever be granted."""
        return min(self.slots or values.MAX_COUNT, self.rate.units if self.rate else values.MAX_COUNT)

    def as_dict(self) -> dict[str, int | str | None]:
        return {"slots": self.slots, "rate": str(self.rate) if self.rate else None}

    def __str__(self) -> str:
        slots = self.slots and f"{self.slots} slot{'s' * (self.slots > 1)}"
        return ", ".join(str(part) for part in (slots, self.rate) if part) or "unlimited"


def _tidy(value: object) -> str:
    """Text in lower case, with single spaces and "/" for "per". Anything else is empty."""
    if not isinstance(value, str) or len(value) > _MOST_CHARACTERS:
        return ""
    return " ".join(value.lower().split()).replace(" per ", "/")


def _parts(given: str) -> dict[str, str | None]:
    if (text := _tidy(given)) in ("none", "unlimited"):
        return {"slots": None, "rate": None}
    if both := _SLOTS_AND_RATE.fullmatch(text):
        return {"slots": None if both[1] == "none" else both[1], "rate": None if both[2] == "none" else both[2]}
    return {"rate": given} if "/" in text else {"slots": re.sub(r" ?slots?$", "", text) or given}
