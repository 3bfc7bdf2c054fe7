"""Global limits and once-per-tick routines for background jobs on django-q2."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_leases.exceptions import (
    ActionCancelled,
    ActionTimeout,
    InvalidArguments,
    InvalidInput,
    LeaseLost,
    LeaseTimeout,
    NotFound,
    WorkerLost,
)

if TYPE_CHECKING:
    from django_leases.declare.defer import Defer
    from django_leases.declare.routines import Routine, register_routine, routine
    from django_leases.declare.tasks import action
    from django_leases.holding import Lease, current_lease
    from django_leases.leasing import lease
    from django_leases.protocol.control import cancel, pause, reset_limit, resume, retry, revoke, set_limit
    from django_leases.protocol.registration import unregister_routine
    from django_leases.status.overview import snapshot

# When this process, or the one that forked it, loaded its code.
STARTED = time.monotonic()

# Loaded on first use, because Django imports this package before its models are ready.
_HOMES = {
    "declare.defer": ["Defer"],
    "declare.routines": ["Routine", "register_routine", "routine"],
    "declare.tasks": ["action"],
    "holding": ["Lease", "current_lease"],
    "leasing": ["lease"],
    "protocol.control": ["cancel", "pause", "reset_limit", "resume", "retry", "revoke", "set_limit"],
    "protocol.registration": ["unregister_routine"],
    "status.overview": ["snapshot"],
}

__all__ = [
    "ActionCancelled", "ActionTimeout", "Defer", "InvalidArguments", "InvalidInput", "Lease", "LeaseLost",
    "LeaseTimeout", "NotFound", "Routine", "WorkerLost", "action", "cancel", "current_lease", "lease", "pause",
    "register_routine", "reset_limit", "resume", "retry", "revoke", "routine", "set_limit", "snapshot",
    "unregister_routine",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
