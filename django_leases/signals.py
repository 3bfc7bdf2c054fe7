"""What an operator may want to hook. No signal or log record carries an action's arguments or result."""

import logging

from django.dispatch import Signal

logger = logging.getLogger("django_leases")


class Event(Signal):
    """A signal that is also logged."""

    def __init__(self, name: str, level: int) -> None:
        super().__init__()
        self.name, self.level = name, level

    def emit(self, **details: object) -> None:
        text = " ".join(f"{key}={value!r}" for key, value in details.items())
        logger.log(self.level, "%s %s", self.name, text, extra={"event": self.name, **details})
        self.send_robust("django_leases", **details)


action_deferred = Event("action_deferred", logging.INFO)  # action_id, func, delay, pause
action_stranded = Event("action_stranded", logging.WARNING)  # action_id, func, scopes
lease_lost = Event("lease_lost", logging.WARNING)  # action_id, func, scopes, token, holder
chain_collapsed = Event("chain_collapsed", logging.WARNING)  # routine, kept, cancelled
