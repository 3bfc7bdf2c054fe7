"""Brings the routines' rows in line with what is declared. It is single-flight on each watermark's row.

Which code is newer cannot be seen, and a rollback must win too. So the later start has the newer word: a row
keeps when the process that changed it had started, and one that started earlier leaves it alone.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import batched

from django.db import OperationalError

from django_leases import STARTED, conf, db, engine, values
from django_leases.declare import registry
from django_leases.declare.declaration import Declaration
from django_leases.declare.routines import Routine
from django_leases.exceptions import InvalidInput, NotFound
from django_leases.models import RoutineWatermark
from django_leases.protocol import arrive, chains, healing
from django_leases.protocol.chains import Chain
from django_leases.protocol.healing import Report


def process_start(now: float | None = None) -> float:
    """When this process loaded its code, on the database's clock."""
    return (now or db.now()) - (time.monotonic() - STARTED)


def reconcile(*, dry_run: bool = False, since: float | None = None) -> Report:
    """Registers the routines in this code, retires those that have left it, and heals every chain.

    Nothing that a process which started after `since` has declared is changed. Without `since`, nothing that
    anyone has declared is: a web server starts new processes on old code all the time.
    """
    registry.discover()
    report, texts = Report(), {}
    rows = {row.name: row for row in RoutineWatermark.with_retired.all()}
    for name, routine in sorted(registry.routines.items()):
        try:
            text = _checked(routine)
        except Exception as error:
            report.add_broken(name, error)
            continue
        if name not in rows or _is_changed_by_code(rows[name], text, since):
            texts[name] = text
    gone = sorted(name for name, row in rows.items() if name not in registry.routines and _has_left_code(row, since))
    if dry_run:
        report.declared, report.removed = list(texts), gone
    else:
        for names in batched(texts, chains.BATCH, strict=False):
            report.declared += _declare_in_code({name: texts[name] for name in names}, since)
        for names in batched(gone, chains.BATCH, strict=False):
            report.removed += _retire_from_code(names, since or 0)
    return healing.heal(report, dry_run=dry_run)


def _checked(routine: Routine) -> str:
    declaration = routine.declaration()
    arrive.check_amounts(declaration.call)
    return declaration.dumps()


def _is_as_declared(row: RoutineWatermark, text: str, *, in_code: bool) -> bool:
    return (row.declaration, row.in_code, row.retired) == (text, in_code, False)


def _is_changed_by_code(row: RoutineWatermark, text: str, since: float | None) -> bool:
    has_say = not row.declaration if since is None else row.declared_at <= since
    return has_say and not _is_as_declared(row, text, in_code=True)


def _has_left_code(row: RoutineWatermark, since: float | None) -> bool:
    return since is not None and row.in_code and not row.retired and row.declared_at <= since


@db.retrying
def _declare_in_code(texts: Mapping[str, str], since: float | None) -> list[str]:
    known = RoutineWatermark.with_retired.filter(name__in=texts).values_list("name", flat=True)
    chains.add_rows(texts.keys() - set(known))
    with chains.locked(list(texts)) as found:
        changed = [chain for chain in found if _is_changed_by_code(chain.row, texts[chain.row.name], since)]
        _declare(changed, texts, since or process_start(), in_code=True)
    return [chain.row.name for chain in changed]


@db.retrying
def _retire_from_code(names: Sequence[str], since: float) -> list[str]:
    with chains.locked(names) as found:
        gone = [chain for chain in found if _has_left_code(chain.row, since)]
        _retire(gone, since)  # a rollback finds them paused, if they were
    return [chain.row.name for chain in gone]


def _declare(changed: Sequence[Chain], texts: Mapping[str, str], started: float, *, in_code: bool) -> None:
    owed = {}
    for chain in changed:
        row, text = chain.row, texts[chain.row.name]
        with suppress(InvalidInput):
            if chain.tips and chain.declaration.trigger == Declaration.loads(text).trigger:
                owed[row.name] = chain.owed_tick()  # the schedule is the same, so no tick is lost
        row.declaration, row.in_code, row.retired = text, in_code, False
        row.declared_at = max(started, row.declared_at)
    chains.start(changed, owed)


def _retire(gone: Sequence[Chain], when: float) -> None:
    chains.cut(gone, "Its routine has been removed.")
    for chain in gone:
        chain.row.retired, chain.row.declared_at = True, when
    chains.save(gone)


@db.retrying
def register(routine: Routine) -> None:
    """Declares a routine at run time. Such a routine is data, so among these calls the latest wins."""
    name, text = routine.name, _checked(routine)
    row = RoutineWatermark.with_retired.filter(name=name).first()
    if row and row.in_code:
        registry.discover()
    if name in registry.routines:
        raise InvalidInput(f"The routine {name!r} is declared in code. Choose another name.", "name")
    if not row:
        chains.add_rows([name])
    elif _is_as_declared(row, text, in_code=False):
        seen = Chain(row, chains.all_tips([name])[name], 0)
        if not seen.losers and not seen.is_missing:
            return
    with Chain.locked(name) as chain:
        row, started = chain.row, process_start(chain.now)
        if not row.pk:
            raise OperationalError(f"The row of the routine {name!r} was deleted while it was being registered.")
        is_in_newer_code = row.in_code and not row.retired and row.declared_at > started
        if is_in_newer_code or _is_as_declared(row, text, in_code=False):
            chain.mend()
        else:
            _declare([chain], {name: text}, started, in_code=False)


@db.retrying
def unregister_routine(name: str) -> bool:
    """Stops a routine, and returns whether there was one. A tick that is running finishes.

    One that is in code comes back when a cluster next starts: pause that instead.
    """
    with Chain.locked(values.name(name, "name")) as chain:
        if chain.row.retired:
            return False
        chain.row.paused = False  # one that is registered anew starts afresh
        _retire([chain], chain.now)
        return True


def get(name: str) -> RoutineWatermark:
    """A routine's row. One that is in code, and that no cluster has registered yet, is registered now."""
    rows = RoutineWatermark.objects.filter(name=values.name(name, "name"))
    registry.discover()
    if name in registry.routines and not rows.exists():
        _declare_in_code({name: _checked(registry.routines[name])}, None)
    if row := rows.first():
        return row
    known = {*RoutineWatermark.objects.values_list("name", flat=True)[:1000], *registry.routines} - {name}
    raise NotFound(f"No routine is named {name!r}.{conf.suggest(name, known)}", "name")


def pause_routine(name: str) -> None:
    """Stops the ticks until it is resumed, across restarts. Ticks during a pause are not made up for."""
    _set_paused(get(name).name, True)


def resume_routine(name: str) -> None:
    _set_paused(get(name).name, False)


@db.retrying
def _set_paused(name: str, paused: bool) -> None:
    with Chain.locked(name) as chain:
        if chain.row.paused != paused and not chain.row.retired:
            chains.cut([chain], "Its routine was paused.")
            chain.row.paused = paused
            chains.save([chain])
        chain.mend()


def run_now(name: str) -> int:
    """Enqueues one run of a routine besides its ticks, and returns the action's id."""
    call = chains.current_call(get(name))
    action_id, _ = arrive.enqueue(call, routine=name)
    if engine.is_sync():
        arrive.announce(call)
    return action_id
