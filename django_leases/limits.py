"""A limit: how many slots a scope has, and its rate."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from django_leases import values
from django_leases.exceptions import InvalidInput

_RATE = re.compile(r"([^/]{1,30}?)(?:/|\sper\s)\s*([0-9.]{0,18})\s*([a-z]{1,12})\s*")
# Not "90 000/m", which means a rate alone.
_SLOTS_AND_RATE = re.compile(
    r"\s*([0-9]{1,9})(?: ?slots?,?|,(?=\s)|(?!\s+[0-9]{3}\b))\s+([0-9].{0,60}(?:/|\sper\s).{0,60})"
)


@dataclass(frozen=True, slots=True)
class Rate:
    units: int
    window: float

    @classmethod
    def parse(cls, value: object) -> Self:
        match = _RATE.fullmatch(value.lower()) if isinstance(value, str) else None
        if not match or match[3] not in values.UNITS:
            raise InvalidInput(
                f'{values.shown(value)} is no rate. Write "50/m", "5/2s" or "1000/h"; the units are s, m, h, d and w.',
                "rate",
            )
        window = values.seconds(f"{match[2] or 1}{match[3]}", "rate", least=0.01)
        return cls(values.count(match[1], "rate"), window)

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
    def parse(cls, value: object) -> Self:
        """Reads what `LIMITS` and `set_limit` take: 3, "3", "50/m", "3 50/m", None or {"slots": 3, "rate": "50/m"}."""
        if not isinstance(value, Mapping):
            value = _parts(value) if isinstance(value, str) else {"slots": value}
        parts = {str(key).lower(): part for key, part in value.items()}
        if not parts or parts.keys() - {"slots", "rate"}:
            raise InvalidInput(f'A limit has the keys "slots" and "rate", not {values.shown([*value])}.', "limit")
        slots, rate = parts.get("slots"), parts.get("rate")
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


def _parts(text: str) -> dict[str, str | None]:
    if text.strip().lower() in ("none", "unlimited"):
        return {"slots": None}
    if both := _SLOTS_AND_RATE.fullmatch(text.lower()):
        return {"slots": both[1], "rate": both[2]}
    return {"rate": text} if re.search(r"(?i)/|\sper\s", text) else {"slots": re.sub(r"(?i) ?slots?\s*$", "", text)}
