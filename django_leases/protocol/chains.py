"""A routine's chain. It goes on from one action, its tip, and changes only under the watermark's lock."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction

from django_leases import db, engine, lines, signals
from django_leases.calls import Call
from django_leases.db import Statement
from django_leases.db.session import NOW, Session
from django_leases.declare import registry
from django_leases.declare.declaration import Declaration
from django_leases.models import FINISHED, Action, RoutineWatermark, State
from django_leases.protocol import arrive, control

# How many routines one transaction locks.
BATCH = 100

# SQLite's partial index says 1, and it does not take TRUE for that.
_TIPS = "SELECT routine, id, chain, state, tick_at, since FROM {action} WHERE tip = :tip"
ALL_TIPS = Statement(_TIPS)
TIPS = Statement(f"{_TIPS} AND routine IN :names")
BEGIN_CHAINS = Statement("UPDATE {action} SET chain = id WHERE id IN :ids")
END_TIPS = Statement("UPDATE {action} SET tip = FALSE WHERE id IN :ids")
_COLUMNS = [column.name for column in RoutineWatermark._meta.fields if not column.unique]
_ROWS = f"SELECT id, name, {', '.join(_COLUMNS)} FROM {{routinewatermark}} WHERE name IN :names ORDER BY name"
LOCK, LOCK_FREE = Statement(f"{_ROWS} {{for_update}}"), Statement(f"{_ROWS} {{skip_locked}}")
SAVE = Statement(f"UPDATE {{routinewatermark}} SET {', '.join(f'{c} = :{c}' for c in _COLUMNS)} WHERE id = :id")
TICK_COLUMNS = [*Call._fields, "routine", "chain", "tick_at", "tip", "state", "enqueued_at", "since", "admit_at"]


class Tip(NamedTuple):
    id: int
    chain: int | None
    state: str
    tick_at: float | None
    since: float


def all_tips(names: Sequence[str] | None = None) -> dict[str, list[Tip]]:
    return _by_routine(db.execute(ALL_TIPS if names is None else TIPS, tip=True, names=list(names or ())).rows)


def _by_routine(rows: Sequence[Any]) -> dict[str, list[Tip]]:
    tips = defaultdict(list)
    for name, *tip in rows:
        tips[name].append(Tip(*tip))
    return tips


def survivor(tips: list[Tip], watermark: int) -> Tip | None:
    """The tip that a collapse keeps: the highest id that is not fenced. One that has ended comes last."""
    unfenced = (tip for tip in tips if (tip.chain or tip.id) >= watermark)
    return max(unfenced, key=lambda tip: (tip.state not in FINISHED, tip.id), default=None)


@dataclass(slots=True)
class Chain:
    """A routine's row, with its tips."""

    row: RoutineWatermark
    tips: list[Tip]
    now: float

    @classmethod
    @contextmanager
    def locked(cls, name: str) -> Iterator[Chain]:
        """With no row to lock it is a retired routine that has no tips, so nothing changes."""
        with locked([name]) as found:
            yield found[0] if found else cls(RoutineWatermark(name=name, retired=True), [], 0)

    @property
    def is_active(self) -> bool:
        return not (self.row.paused or self.row.retired)

    @property
    def declaration(self) -> Declaration:
        return Declaration.loads(self.row.declaration)

    @property
    def tip(self) -> Tip | None:
        return survivor(self.tips, self.row.watermark) if self.is_active else None

    @property
    def losers(self) -> list[int]:
        keep = self.tip
        return sorted(tip.id for tip in self.tips if tip != keep)

    @property
    def is_missing(self) -> bool:
        return self.is_active and (not (tip := self.tip) or tip.state in FINISHED)

    def first_tick(self) -> float:
        return next(self.declaration.trigger.ticks(max(self.now, self.row.last_tick or 0)))

    def owed_tick(self) -> float | None:
        """The tick that this chain would run next."""
        if not (tip := self.tip):
            return None
        if tip.state not in FINISHED and (tip.tick_at or 0) > (self.row.last_tick or 0):
            return tip.tick_at
        last = max(tip.tick_at or 0, self.row.last_tick or 0) or self.now
        return self.declaration.next_tick(last, self.now, tip.since if tip.state in FINISHED else None)

    def collapse(self) -> list[int]:
        """Returns the ids that lose. It schedules nothing and leaves the watermark."""
        if losers := self.losers:
            keep = self.tip
            _end(losers, "A newer chain of its routine goes on." if keep else "Its chain has ended.")
            self.tips = [keep] if keep else []
            emit = partial(signals.chain_collapsed.emit, routine=self.row.name, kept=keep and keep.id, cancelled=losers)
            transaction.on_commit(emit, using=db.alias())
        return losers

    def advance(self) -> None:
        """Gives the tip, which has ended or has begun its run, a successor."""
        if (tip := self.tip) and (tick_at := self.owed_tick()):
            db.execute(END_TIPS, ids=[tip.id])
            _add_ticks([(self, tick_at, tip.chain or tip.id)])

    def mend(self) -> None:
        """Leaves exactly one live chain, or none if the routine is not active."""
        self.collapse()
        if self.is_missing and self.tips:
            self.advance()
        elif self.is_missing:
            start([self])


def save(chains: Sequence[Chain]) -> None:
    session = Session()
    for chain in chains:
        session.add(SAVE, id=chain.row.pk, **{column: getattr(chain.row, column) for column in _COLUMNS})
    session.send()


def cut(chains: Sequence[Chain], note: str) -> None:
    """Ends these chains. A tick that is running goes on, and has no successor."""
    _end([tip.id for chain in chains for tip in chain.tips], note)
    for chain in chains:
        chain.tips = []


def _end(ids: list[int], note: str) -> None:
    if ids:
        db.execute(END_TIPS, ids=ids)
        control.cancel_pending(Action.objects.filter(pk__in=ids), note)


def start(chains: Sequence[Chain], owed: Mapping[str, float | None] = {}) -> None:
    """Ends each routine's old chain, makes a new one, and raises the watermark to it. It saves the rows."""
    cut(chains, "Its routine has a new chain.")
    if active := [chain for chain in chains if chain.is_active]:
        _add_ticks([(chain, owed.get(chain.row.name) or chain.first_tick(), None) for chain in active])
        tips = all_tips([chain.row.name for chain in active])
        for chain in active:
            chain.tips = tips[chain.row.name]
            chain.row.watermark = max(tip.id for tip in chain.tips)
            chain.row.generation += 1
        db.execute(BEGIN_CHAINS, ids=[chain.row.watermark for chain in active])
    save(chains)


def _add_ticks(ticks: Sequence[tuple[Chain, float, int | None]]) -> None:
    """A tick that is due is `scheduled` too: being let into its line is what marks it as seen."""
    rows = []
    for chain, tick_at, first in ticks:
        call, due = current_call(chain.row)._replace(run_after=tick_at), max(tick_at, chain.now)
        rows.append((*call, chain.row.name, first, tick_at, True, State.SCHEDULED.value, chain.now, due, due))
        # With sync=True a doorbell would run the tick at once, under this lock.
        if tick_at <= chain.now and not engine.is_sync():
            arrive.announce(call)
    db.insert_many("action", TICK_COLUMNS, rows, or_ignore=False)


def add_rows(names: Collection[str]) -> None:
    """Makes rows to lock, before the transaction: on MySQL, transactions that insert one new key deadlock."""
    rows = [RoutineWatermark(name=name, retired=True) for name in sorted(names)]
    RoutineWatermark.with_retired.bulk_create(rows, ignore_conflicts=True)


@contextmanager
def locked(names: Sequence[str], *, skip_locked: bool = False) -> Iterator[list[Chain]]:
    with db.atomic():
        session = Session()
        held = session.add(LOCK_FREE if skip_locked else LOCK, names=list(names))
        found, now = session.add(TIPS, tip=True, names=list(names)), session.add(NOW)
        rows, tips = [RoutineWatermark(*row) for row in held.rows], _by_routine(found.rows)
        yield [Chain(row, tips[row.name], now.rows[0][0]) for row in rows]


def current_call(row: RoutineWatermark) -> Call:
    """A routine's call. No deploy declares a run-time routine again, so its scopes come from today's code."""
    call = Declaration.loads(row.declaration).call
    if not row.in_code and (task := registry.find(call.func)):
        with suppress(Exception):
            fresh = task.prepare(*json.loads(call.arguments))
            line = lines.name_of(lines.queue_of(call.line), lines.scopes_of(fresh.line))
            return call._replace(line=line, amounts=fresh.amounts, max_crashes=fresh.max_crashes)
    return call


@db.retrying
def mend(name: str) -> None:
    """After a tick. The next action's slots are held by now, so a row that stays locked is left to `heal`."""
    for rest in 0.005, 0.02, 0:
        with locked([name], skip_locked=True) as found:
            for chain in found:
                chain.mend()
                return
        time.sleep(rest)


@db.retrying
def collapse(name: str) -> list[int]:
    with Chain.locked(name) as chain:
        return chain.collapse()
