"""Memory that a cluster's workers share with its keeper: who holds what, until when, and who must stop.

Each worker locks one byte of the board's file. The kernel frees that lock when the process dies, so it shows
who is alive, and no reused pid can fool it. Times are on the host's monotonic clock.
"""

import ctypes
import fcntl
import mmap
import os
import signal
import socket
import tempfile
import time
from contextlib import suppress
from enum import IntEnum
from typing import Any

from django_leases import conf
from django_leases.cluster.relay import Relay

# Interrupts a body. Nothing else uses it, and a process that does not expect it ignores it.
INTERRUPT = signal.SIGURG
# How long a body has to stop before its worker is killed.
GRACE = 3.0
# A body is stopped when this share of the TTL is left, and killed before the rest has passed.
MARGIN = 0.2
# A keeper that has been silent for this long is dead or frozen.
SILENCE = 0.5


class Why(IntEnum):
    TIMEOUT = 1
    CANCELLED = 2
    LOST = 3


def _typed(cls: type[ctypes.Structure]) -> type[ctypes.Structure]:
    kinds: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double}
    cls._fields_ = [(name, kinds[kind]) for name, kind in cls.__annotations__.items()]
    return cls


@_typed
class Header(ctypes.Structure):
    beat: float  # the keeper's latest sign of life
    registered: int  # the routines have been registered


@_typed
class Seat(ctypes.Structure):
    """A value that the keeper writes carries its token, since the worker may have moved on meanwhile."""

    pid: int
    beat: float  # its deputy's latest sign of life
    busy: int  # with a message of any kind
    taken: int  # how many messages
    served: int  # how many actions
    action_id: int
    token: int
    good_until: float
    in_body: int
    deadline: float
    renewed_token: int
    renewed_until: float
    stop_token: int
    stop_why: int
    interrupted_at: float

    def lapses_at(self) -> float:
        return max(self.good_until, self.renewed_until if self.renewed_token == self.token else 0)

    def why_stop(self) -> Why | None:
        return Why(self.stop_why) if self.token and self.stop_token == self.token else None

    def ask_to_stop(self, token: int, why: Why) -> None:
        if self.stop_token != token:
            self.interrupted_at, self.stop_why, self.stop_token = 0, why, token

    def is_lapsing(self) -> bool:
        return time.monotonic() > self.lapses_at() - conf.settings().lease_ttl * MARGIN

    def enforce(self) -> None:
        """Interrupts a body that must stop, and kills its worker if it does not."""
        token, now = self.token, time.monotonic()
        if not (token and self.in_body):
            return
        is_lapsing = self.is_lapsing()
        if is_lapsing or now > self.deadline:
            self.ask_to_stop(token, Why.TIMEOUT if now > self.deadline else Why.LOST)
        if self.stop_token != token:
            return
        self.interrupted_at = self.interrupted_at or now
        grace = min(GRACE, conf.settings().lease_ttl * MARGIN / 2) if is_lapsing else GRACE
        if self.token == token and self.in_body:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL if now > self.interrupted_at + grace else INTERRUPT)


class Board:
    """The sentinel makes it, and its processes inherit it. The file has no name, so it goes with the last of them."""

    def __init__(self, relay: Relay) -> None:
        self.sentinel, self.relay = relay.sentinel, relay
        self._file, path = tempfile.mkstemp()
        os.unlink(path)
        seats = Seat * (2 * self.sentinel.workers + 8)
        size = ctypes.sizeof(Header) + ctypes.sizeof(seats)
        os.ftruncate(self._file, size)
        memory = mmap.mmap(self._file, size)
        self.header: Header = Header.from_buffer(memory)
        self.seats: list[Seat] = list(seats.from_buffer(memory, ctypes.sizeof(Header)))

    def _lock(self, byte: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except BlockingIOError, PermissionError:
            return False
        return True

    def _is_locked(self, byte: int) -> bool:
        if not self._lock(byte):
            return True
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)
        return False

    def sit(self) -> Seat:
        """Takes a seat: if possible not a dead worker's, which the keeper has yet to see."""
        for index, seat in sorted(enumerate(self.seats), key=lambda pair: pair[1].pid != 0):
            if self._lock(index + 1):
                seat.busy = seat.token = seat.in_body = 0
                seat.pid = os.getpid()
                return seat
        raise RuntimeError("The cluster has more workers than seats.")

    def dead(self, own: Seat | None = None) -> list[Seat]:
        """The seats of workers that have ended. A worker must name its own: a probe would free its lock."""
        return [s for index, s in enumerate(self.seats) if s.pid and s is not own and not self._is_locked(index + 1)]

    def occupied(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.pid]

    def idle(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.pid and not seat.busy]

    def taken(self) -> int:
        return sum(seat.taken for seat in self.seats)

    def become_keeper(self) -> bool:
        return self._lock(0)

    def keeper_is_silent(self) -> bool:
        return time.monotonic() - self.header.beat > SILENCE

    def keeper_is_dead(self) -> bool:
        return self.keeper_is_silent() and not self._is_locked(0)

    def holder(self, pid: int) -> str:
        return f"{socket.gethostname()[:200]}:{pid}:{self.sentinel.id[:8]}"
