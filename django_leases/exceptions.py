"""What django_leases raises."""

from django.tasks.exceptions import InvalidTask


class InvalidInput(InvalidTask, ValueError):
    """A value was refused, and nothing was stored. `field` names the value."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class InvalidArguments(InvalidInput, TypeError):
    """A call's arguments do not fit the function's signature, JSON or the size limit."""


class NotFound(InvalidInput, LookupError):
    """No action, lease or routine has this id or name."""


class LeaseTimeout(TimeoutError):
    """`lease()` did not get its slots in time. `retry_after` is a guess, in seconds, at when it could."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class WorkerLost(Exception):
    """Recorded when an action's worker died, or its lease lapsed, before the action had finished."""


class Interrupted(BaseException):
    """Stops a running body. It is no `Exception`, so that `except Exception` lets it through."""


class ActionTimeout(Interrupted):
    """The attempt ran for longer than its timeout."""


class ActionCancelled(Interrupted):
    """The action was cancelled while it ran."""


class LeaseLost(Interrupted):
    """The action's lease was revoked, or could not be renewed."""
