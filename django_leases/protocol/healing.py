"""Collapses duplicate chains and restores missing ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched

from django_leases import db
from django_leases.declare.declaration import Declaration
from django_leases.exceptions import InvalidInput
from django_leases.models import FINISHED, RoutineWatermark
from django_leases.protocol.chains import BATCH, Chain, Tip, add_rows, all_tips, locked, start, survivor
from django_leases.signals import logger


@dataclass(slots=True)
class Report:
    """What was, or would be, done: routines by name, and for a collapse the ids that lose."""

    declared: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)
    collapsed: dict[str, list[int]] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)

    def add_broken(self, name: str, error: Exception) -> None:
        self.broken[name] = str(error)
        _log_once(name, str(error))


@lru_cache(1024)
def _log_once(name: str, cause: str) -> None:
    logger.error("Routine %r cannot tick. %s", name, cause)


def heal(report: Report | None = None, *, dry_run: bool = False) -> Report:
    """If all is well, it costs two queries."""
    report = report or Report()
    active = dict(RoutineWatermark.objects.filter(paused=False).values_list("name", "watermark"))
    tips = all_tips()
    sound = {name for name, watermark in active.items() if _is_one_live_chain(tips[name], watermark)}
    ailing = sorted({*active, *tips} - sound - {*report.declared, *report.removed})
    for names in batched(ailing, BATCH, strict=False):
        rows = RoutineWatermark.with_retired.in_bulk(names, field_name="name")
        if dry_run:
            for name in names:
                _diagnose(Chain(rows.get(name) or RoutineWatermark(name=name, retired=True), tips[name], 0), report)
            continue
        done = _heal(names, unknown={*names} - rows.keys())
        report.restored += done.restored
        report.collapsed |= done.collapsed
        report.broken |= done.broken
    return report


def _is_one_live_chain(tips: list[Tip], watermark: int) -> bool:
    return len(tips) == 1 and tips[0].state not in FINISHED and survivor(tips, watermark) is not None


@db.retrying
def _heal(names: Sequence[str], unknown: Collection[str]) -> Report:
    report = Report()
    add_rows(unknown)
    # A row that a slow request has locked is left for the next time, and holds up no other.
    with locked(names, skip_locked=True) as found:
        missing = [chain for chain in found if _diagnose(chain, report)]
        for chain in found:
            chain.collapse()
        for chain in missing:
            chain.advance()
        start([chain for chain in missing if not chain.tips])
    return report


def _diagnose(chain: Chain, report: Report) -> bool:
    """Reports what healing will do. True if the chain is missing and can be restored."""
    name = chain.row.name
    if chain.losers:
        report.collapsed[name] = chain.losers
    if not chain.is_missing:
        return False
    try:
        Declaration.loads(chain.row.declaration)
    except InvalidInput as error:
        report.add_broken(name, error)
        return False
    report.restored.append(name)
    return True
