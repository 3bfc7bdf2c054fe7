"""Decides, under the watermark's lock, whether a routine's action may run."""

from django.db import Error

from django_leases import db
from django_leases.db import Statement
from django_leases.declare.defer import Defer
from django_leases.exceptions import ActionCancelled
from django_leases.protocol.chains import Chain, save
from django_leases.protocol.grant import Grant
from django_leases.signals import logger

# The longest that a run rests before it looks again whether its routine's other run has ended.
MAX_OVERLAP_REST = 5
RUNS_EARLIER = Statement("SELECT 1 FROM {action} WHERE state = 'running' AND routine = :name AND token < :token")


def fence(grant: Grant) -> Exception | ActionCancelled | None:
    """Decides whether a routine's action may run now, and returns what stops it, if anything."""
    try:
        return _fence(grant)
    except Error:
        logger.exception("Could not check action %d against its routine, so it will try again.", grant.id)
        return Defer(1)


@db.retrying
def _fence(grant: Grant) -> Exception | ActionCancelled | None:
    with Chain.locked(grant.routine) as chain:
        row, tick_at = chain.row, None
        if grant.chain is not None:
            chain.collapse()
            if note := _refusal(chain, grant):
                return ActionCancelled(note)
            tick_at = next((tip.tick_at for tip in chain.tips if tip.id == grant.id), None)
        if row.retired:
            return None
        if not chain.declaration.overlap and db.execute(RUNS_EARLIER, name=row.name, token=grant.token).rows:
            return Defer(min(0.25 * (grant.deferrals + 1), MAX_OVERLAP_REST))
        if tick_at:
            row.last_tick, row.last_action = tick_at, grant.id
            save([chain])
            if chain.declaration.overlap:
                chain.advance()
        return None


def _refusal(chain: Chain, grant: Grant) -> str | None:
    """Why a tick must not run, if it must not."""
    row = chain.row
    if not chain.is_active or (grant.chain or 0) < row.watermark:
        return "Its chain has ended."
    tip = chain.tips[0] if chain.tips and chain.tips[0].id == grant.id else None
    if row.last_action == grant.id or (grant.history and not tip and chain.declaration.overlap):
        return None  # a further attempt at a tick that has passed this fence
    if not tip or tip.tick_at is None:
        return "A newer chain of its routine goes on."
    if tip.tick_at <= (row.last_tick or 0):
        return "Another action has run this tick."
    return "The tick was missed." if chain.declaration.skips(tip.tick_at, tip.since) else None
