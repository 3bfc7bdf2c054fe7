"""When a routine ticks. Times are seconds since 1970."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from hashlib import sha256
from itertools import count
from math import floor
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from django.conf import settings
from django.utils.translation import gettext

from django_leases import conf, values
from django_leases.exceptions import InvalidInput

MAX_STAGGER = 3600
NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


@dataclass(frozen=True, slots=True)
class Interval:
    """Ticks lie on a grid that starts in 1970, so they cannot drift, and every host finds the same ones."""

    every: float
    offset: float

    def ticks(self, after: float) -> Iterator[float]:
        for number in count(floor((after - self.offset) / self.every)):
            if (tick := round(self.offset + number * self.every, 3)) > after:
                yield tick

    def __str__(self) -> str:
        return gettext("Every %s") % values.span(self.every)


@dataclass(frozen=True, slots=True)
class Cron:
    cron: str
    timezone: str

    def _from(self, moment: float) -> CronSim:
        return CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone)))

    def ticks(self, after: float) -> Iterator[float]:
        # Started in the repeated hour of an autumn night, cronsim can give a time in the first one.
        return (tick for moment in self._from(after) if (tick := moment.timestamp()) > after)

    def __str__(self) -> str:
        return f"{self._from(0).explain()} ({self.timezone})"


type Trigger = Interval | Cron


def parse(name: str, every: object, cron: object, timezone: object, stagger: bool) -> Trigger:
    if (every is None) == (cron is None):
        raise InvalidInput("A routine needs exactly one of every= and cron=.", "every")
    if every is None:
        return _cron(cron, _zone(settings.TIME_ZONE if timezone is None else timezone))
    if timezone is not None:
        raise InvalidInput("timezone= goes with cron=. An interval is the same in every time zone.", "timezone")
    interval = round(values.seconds(every, "every", least=1), 3)
    share = int.from_bytes(sha256(name.encode()).digest()[:4]) / 2**32
    return Interval(interval, floor(share * min(interval, MAX_STAGGER) * 1000) / 1000 if stagger else 0)


def _cron(expression: object, timezone: str) -> Cron:
    text = re.sub(r" ?([,/-]) ?", r"\1", " ".join(values.name(expression, "cron").split()))
    # To cronsim Sunday is day 0, so no range could end with it.
    text = re.sub(r"(?i)(?<!sun)(?<!0)-sun", "-7", text)
    trigger = Cron(NICKNAMES.get(text.lower(), text.upper()), timezone)
    try:
        if len(trigger.cron.split()) != 5:
            # With six, the extra one is seconds to some programs, and the year to others.
            raise CronSimError(
                f"it needs five fields (minute hour day month weekday), or one of {', '.join(NICKNAMES)}"
            )
        if next(trigger.ticks(0), None) is None:
            raise CronSimError("it would never fire")
    except CronSimError as error:
        raise InvalidInput(f"The cron {expression!r} is refused: {error}.", "cron") from None
    return trigger


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone(timezone: object) -> str:
    name = str(timezone).strip()
    if zone := _zones().get(name.lower().replace(" ", "_")):
        return zone
    raise InvalidInput(f"{values.shown(name)} is no time zone.{conf.suggest(name, _zones().values())}", "timezone")
