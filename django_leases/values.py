"""Reads and writes the plain values that users give us: counts, durations, names, times and JSON."""

import json
import re
import reprlib
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.json import normalize_json

from django_leases.exceptions import InvalidInput

MAX_COUNT = 2**31 - 1
MAX_ID = 2**63 - 1  # of a row, or a token
MAX_SECONDS = 100 * 365 * 86400
MAX_NAME = 200
MAX_JSON = 1024 * 1024
MAX_DEPTH = 100
# A day before the end of `datetime`, so that every time zone can show it.
LAST_MOMENT = datetime(9999, 12, 30, tzinfo=UTC).timestamp()

# Joins the names in a line's name, so no name may hold it.
SEPARATOR = "\x1f"

UNITS = {
    **dict.fromkeys(["ms", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
    **dict.fromkeys(["w", "week", "weeks"], 604800.0),
}

_COUNT = re.compile(r"[-+]?(?:[0-9]{1,19}|[0-9]{1,3}(?:[,_][0-9]{3}){1,5})")
_DURATION = re.compile(r"([0-9]{0,18}\.?[0-9]{1,18})\s{0,9}([a-z]{0,12})")
_UNSTORABLE = re.compile(f"[\0{SEPARATOR}\ud800-\udfff]")
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=normalize_json).encode

shown = reprlib.Repr(maxstring=80, maxother=80).repr


def count(value: object, field: str, least: int = 1, most: int = MAX_COUNT) -> int:
    """A whole number, also when it comes as "3" or 3.0."""
    number = value
    if isinstance(value, str) and _COUNT.fullmatch(value.strip()):
        number = int(value.replace(",", ""))
    elif isinstance(value, float) and value.is_integer():
        number = int(value)
    if isinstance(number, int | Integral) and not isinstance(number, bool) and least <= int(number) <= most:
        return int(number)
    raise InvalidInput(f"{field} must be a whole number from {least} to {most:,}, not {shown(value)}.", field)


def seconds(value: object, field: str, least: float = 0) -> float:
    """A duration: a timedelta, seconds, or text such as "30" or "5 min"."""
    number = value
    if isinstance(value, timedelta):
        number = value.total_seconds()
    elif isinstance(value, str) and (match := _DURATION.fullmatch(value.strip().lower())):
        unit = UNITS.get(match[2] or "s")
        number = unit and float(match[1]) * unit
    if isinstance(number, int | float) and not isinstance(number, bool) and least <= number <= MAX_SECONDS:
        return float(number)
    raise InvalidInput(
        f"{field} must be a timedelta or seconds, from {least:g} s to 100 years, not {shown(value)}.", field
    )


def name(value: object, field: str) -> str:
    """Text that every database stores and compares as it is."""
    if not isinstance(value, str) or not value:
        raise InvalidInput(f"{field} must be text that is not empty, not {shown(value)}.", field)
    if len(value) > MAX_NAME:
        raise InvalidInput(
            f"{field} {shown(value)} is too long: {len(value):,} characters, and the most is {MAX_NAME}.",
            field,
        )
    if match := _UNSTORABLE.search(value):
        raise InvalidInput(f"{field} {shown(value)} holds {match[0]!r}, which cannot be stored.", field)
    return value


def to_json(value: object, field: str) -> str:
    """ASCII JSON, which every database keeps as it is, NULs and lone surrogates included."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The {field} cannot be stored as JSON: {error}.", field) from None
    if len(text) > MAX_JSON:
        raise InvalidInput(
            f"The {field} would be too large: {len(text):,} bytes of JSON, and the most is {MAX_JSON:,}. "
            "Store the data elsewhere, and pass its id.",
            field,
        )
    # Django walks a result's arguments by recursion, so deeper ones could be stored and never read.
    if text.count("[") + text.count("{") > MAX_DEPTH and _is_deeper(value, MAX_DEPTH):
        raise InvalidInput(f"The {field} cannot be nested more than {MAX_DEPTH} deep.", field)
    return text


def _is_deeper(value: object, depth: int) -> bool:
    level: list[Any] = [value]
    for _ in range(depth + 1):
        if not (level := [item for item in level if isinstance(item, (dict, list, tuple))]):
            return False
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return True


def printable(text: str) -> str:
    """Text with its control characters spelt out, for a terminal or a log."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def to_datetime(moment: float | None) -> datetime | None:
    """A stored time, as the project expects its datetimes: aware, or naive with `USE_TZ = False`."""
    if not isinstance(moment, int | float):  # None, or junk in a history that was edited by hand
        return None
    aware = datetime.fromtimestamp(min(max(0, moment), LAST_MOMENT), UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())


def to_moment(when: datetime) -> float:
    """Seconds since 1970. A naive datetime is in the project's time zone."""
    if timezone.is_naive(when):
        when = when.replace(tzinfo=timezone.get_default_timezone())
    return max(0, when.timestamp())


def span(duration: float) -> str:
    """A duration in its largest whole unit: "90 s", "5 min", "2 h"."""
    for size, unit in (86400, "d"), (3600, "h"), (60, "min"):
        if duration and duration % size == 0:
            return f"{duration / size:.0f} {unit}"
    return f"{duration:.10g} s"
