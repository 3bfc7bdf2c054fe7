"""A routine's chain. It goes on from one action, its tip, and changes only under the watermark's lock."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from django.db import transaction

from django_leases import db, lines, signals
from django_leases.calls import Call
from django_leases.declare import registry
from django_leases.declare.declaration import Declaration
from django_leases.declare.defer import Defer
from django_leases.exceptions import ActionCancelled
from django_leases.models import FINISHED, Action, RoutineWatermark, State
from django_leases.protocol import arrive, control
from django_leases.protocol.release import Grant
from django_leases.signals import logger


class Tip(NamedTuple):
    id: int
    chain: int | None
    state: str
    tick_at: float | None
    since: float


@dataclass(slots=True)
class Report:
    """What was, or would be, done: routines by name, and for a collapse the ids that lose."""

    declared: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)
    collapsed: dict[str, list[int]] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)


def all_tips(names: list[str] | None = None) -> dict[str, list[Tip]]:
    tips, rows = defaultdict(list), Action.objects.filter(tip=True)
    for name, *tip in (rows if names is None else rows.filter(routine__in=names)).values_list("routine", *Tip._fields):
        tips[name].append(Tip(*tip))
    return tips


def survivor(tips: list[Tip], watermark: int) -> Tip | None:
    """The tip that a collapse keeps: the highest id that is not fenced."""
    return max((tip for tip in tips if (tip.chain or tip.id) >= watermark), default=None)


class Chain:
    """A routine's row, locked, with its tips."""

    def __init__(self, row: RoutineWatermark) -> None:
        self.row = row
        self.tips = all_tips([row.name])[row.name]

    @classmethod
    @contextmanager
    def locked(cls, name: str) -> Iterator[Chain]:
        with db.atomic():
            row = RoutineWatermark.with_retired.select_for_update().filter(name=name).first()
            yield cls(row or RoutineWatermark(name=name, retired=True))

    @property
    def is_active(self) -> bool:
        return not (self.row.paused or self.row.retired)

    def cut(self, note: str, keep: Tip | None = None) -> list[int]:
        """Ends every chain but one. A tick that is running goes on, and has no successor."""
        if ids := [tip.id for tip in self.tips if tip != keep]:
            ticks = Action.objects.filter(pk__in=ids)
            ticks.update(tip=False)
            control.cancel_pending(ticks, note)
        self.tips = [keep] if keep else []
        return ids

    def collapse(self) -> list[int]:
        """It schedules nothing and leaves the watermark."""
        keep = survivor(self.tips, self.row.watermark) if self.is_active else None
        if cancelled := self.cut("A newer chain of its routine goes on." if keep else "Its chain has ended.", keep):
            emit = partial(
                signals.chain_collapsed.emit,
                routine=self.row.name,
                kept=keep and keep.id,
                cancelled=cancelled,
            )
            transaction.on_commit(emit, using=db.alias())
        return cancelled

    def start(self, tick_at: float | None = None) -> None:
        """Makes a new chain, raises the watermark to it, and ends the old."""
        self.cut("Its routine has a new chain.")
        declaration = Declaration.loads(self.row.declaration)
        if tick_at is None:
            tick_at = declaration.next_tick(None, max(db.now(), self.row.last_tick or 0))
        first = self._add_tick(declaration, tick_at, None)
        Action.objects.filter(pk=first).update(chain=first)
        self.row.generation += 1
        self.row.watermark = first
        self.row.save(using=db.alias())

    def advance(self) -> None:
        """Gives the tip its successor."""
        (tip,), declaration, now = self.tips, Declaration.loads(self.row.declaration), db.now()
        Action.objects.filter(pk=tip.id).update(tip=False)
        last = max(tip.tick_at or 0, self.row.last_tick or 0) or None
        self._add_tick(declaration, declaration.next_tick(last, now), tip.chain or tip.id)

    def _add_tick(self, declaration: Declaration, tick_at: float, chain: int | None) -> int:
        call = current_call(declaration)._replace(run_after=tick_at)
        action_id, now = arrive.insert(call, routine=self.row.name, chain=chain, tick_at=tick_at)
        self.tips = [Tip(action_id, chain, State.SCHEDULED, tick_at, tick_at)]
        if now and tick_at <= now:
            arrive.announce(call)
        return action_id

    def mend(self) -> None:
        """Leaves exactly one live chain, or none if the routine is not active."""
        self.collapse()
        if self.is_active and not self.tips:
            self.start()
        elif self.tips and self.tips[0].state in FINISHED:
            self.advance()


def current_call(declaration: Declaration) -> Call:
    """The routine's call, with the scopes that today's code gives it, if this process has that code."""
    call = declaration.call
    if task := registry.find(call.func):
        with suppress(Exception):
            fresh = task.prepare(*json.loads(call.arguments))
            return call._replace(
                line=lines.name_of(lines.queue_of(call.line), lines.scopes_of(fresh.line)),
                amounts=fresh.amounts,
            )
    return call


@db.retrying
def mend(name: str) -> None:
    with Chain.locked(name) as chain:
        chain.mend()


def heal(report: Report | None = None, *, dry_run: bool = False) -> Report:
    """Collapses duplicate chains and restores missing ones. If all is well, it costs two queries."""
    report = report or Report()
    active = dict(RoutineWatermark.objects.filter(paused=False).values_list("name", "watermark"))
    tips = all_tips()
    for name in sorted({*active, *tips}):
        keep = survivor(tips[name], active[name]) if name in active else None
        losers = sorted(tip.id for tip in tips[name] if tip != keep)
        is_missing = name in active and (not keep or keep.state in FINISHED)
        try:
            if (losers or is_missing) and not dry_run:
                mend(name)
        except ValueError as error:
            logger.error("Routine %r cannot tick. %s", name, error)
            report.broken[name] = str(error)
            continue
        if losers:
            report.collapsed[name] = losers
        if is_missing:
            report.restored.append(name)
    return report


@db.retrying
def fence(grant: Grant) -> Exception | ActionCancelled | None:
    """Decides whether a routine's action may run now, and returns what stops it, if anything."""
    with Chain.locked(grant.routine) as chain:
        row = chain.row
        declaration = Declaration.loads(row.declaration) if row.pk else None
        if grant.chain is not None and (note := _refusal(chain, grant, declaration)):
            return ActionCancelled(note)
        if declaration and not declaration.overlap:
            running = Action.objects.filter(state=State.RUNNING, routine=row.name, token__lt=grant.token)
            return Defer(0.5) if running.exists() else None
        return None


def _refusal(chain: Chain, grant: Grant, declaration: Declaration | None) -> str | None:
    row = chain.row
    chain.collapse()
    if not declaration or not chain.is_active or (grant.chain or 0) < row.watermark:
        return "Its chain has ended."
    tip = chain.tips[0] if chain.tips and chain.tips[0].id == grant.id else None
    if row.last_action == grant.id or (grant.history and not tip and declaration.overlap):
        return None  # a further attempt at a tick that has passed this fence
    if not tip or tip.tick_at is None:
        return "A newer chain of its routine goes on."
    if tip.tick_at <= (row.last_tick or 0):
        return "Another action has run this tick."
    if declaration.skips(tip.tick_at, tip.since):
        return "The tick was missed."
    RoutineWatermark.objects.filter(pk=row.pk).update(last_tick=tip.tick_at, last_action=grant.id)
    if declaration.overlap:
        chain.advance()
    return None
