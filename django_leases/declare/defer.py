"""`Defer`: how a body sends its action back."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from django_leases import conf, values


class Defer(Exception):
    """Puts the action back in line after `delay`, or after its backoff. No attempt is spent.

    `delay` is a duration, a datetime, or a `Retry-After` header as received; if it is missing or garbled the
    backoff applies. `pause` names a scope in which nothing starts until then.
    """

    def __init__(self, delay: timedelta | datetime | float | str | bytes | None = None, pause: str | None = None):
        super().__init__(delay, pause)
        self.pause = None if pause is None else conf.declared(pause)
        self.delay: float | None = None
        # A date is kept as a date: this host's clock may be wrong.
        self.until: float | None = None
        given = delay.decode("latin-1") if isinstance(delay, bytes) else delay
        with suppress(ValueError):
            self.delay = values.seconds(given, "delay")
        if isinstance(given, datetime):
            self.until = values.to_moment(given)
        elif isinstance(given, str) and self.delay is None:
            for parse in parsedate_to_datetime, datetime.fromisoformat:
                with suppress(ValueError, OverflowError):
                    date = parse(given.strip()[:100])
                    self.until = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
                    self.delay = 1  # or a date in the past would have us call a refusing provider in a busy loop
