"""What each scope holds, and what waits for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from typing import Self, TypedDict

from django.db.models import Q, Sum

from django_leases import conf, db, lines
from django_leases.db import Statement
from django_leases.limits import Limit
from django_leases.models import Action, LeaseSlot, Scope
from django_leases.protocol.ledger import Account, Ledger
from django_leases.values import SEPARATOR

# It reads only the index that the lines are kept in.
BY_LINE = Statement("""
    SELECT line, COUNT(*), MIN(since), MIN(id) FROM {action} WHERE state = 'waiting'
    GROUP BY line ORDER BY line LIMIT :most
""")
UNSAMPLED = Statement("""
    SELECT {now}, (SELECT MAX(at) FROM {sample}),
    (SELECT MIN(expires_at) FROM {action} WHERE expires_at IS NOT NULL), (SELECT MIN(name) FROM {line})
""")


class ScopeStatus(TypedDict):
    name: str
    held: int
    limit: int | None  # slots
    rate: str | None
    rate_used: int | None
    waiting: int
    oldest_wait_seconds: float | None
    paused: bool  # by an operator, or by a cooldown
    resumes_in_seconds: float | None  # of a cooldown
    overridden: bool
    declared: bool


def count(state: str) -> int:
    """How many rows are in a state, callers of lease() included: so the index alone can answer."""
    return Action.with_callers.filter(state=state).count()


def unsampled_period(period: int) -> int | None:
    """The start of the current period, if something holds or waits and no keeper has sampled it."""
    now, latest, lease, line = db.execute(UNSAMPLED).rows[0]
    start = int(now) // period * period
    return start if (lease or line) and (latest or 0) < start else None


@dataclass(slots=True)
class Census:
    """The waiters, counted by scope."""

    waiting: int
    capped: bool  # there were too many lines to read, so the counts by scope are lower bounds
    by_scope: Counter[str]
    oldest: dict[str, float]
    apart: dict[int, int]  # of each line whose function a worker lacked: an action's id, and how many wait

    @classmethod
    def take(cls, most_lines: int) -> Self:
        rows = db.execute(BY_LINE, most=most_lines + 1).rows
        by_scope: Counter[str] = Counter()
        oldest: dict[str, float] = {}
        for line, number, since, _ in rows:
            for scope in line.split(SEPARATOR)[1:-1]:
                by_scope[scope] = by_scope.get(scope, 0) + number
                if since < oldest.get(scope, 1e18):
                    oldest[scope] = since
        capped = len(rows) > most_lines
        apart = {first: number for line, number, _, first in rows if lines.is_apart(line)}
        return cls(count("waiting") if capped else sum(row[1] for row in rows), capped, by_scope, oldest, apart)

    def unknown_functions(self, most: int = 500) -> dict[str, int]:
        """How many actions wait for each function that a worker has looked for and not found."""
        waiting: Counter[str] = Counter()
        for pk, func in Action.objects.filter(pk__in=[*self.apart][:most]).values_list("pk", "func"):
            waiting[func] += self.apart[pk]
        return dict(waiting.most_common())

    def scopes(self, now: float, most: int) -> list[ScopeStatus]:
        """The named scopes, and then those of the others that are set or busiest."""
        held = dict(LeaseSlot.objects.values_list("scope").annotate(Sum("amount")))
        are_set = Scope.objects.filter(Q(paused=True) | Q(cooldown_until__gt=now) | ~Q(override=""))
        named = [name for name in conf.settings().limits if "*" not in name]
        busiest = nlargest(most, self.by_scope, key=self.by_scope.__getitem__)
        chosen = [
            *busiest[: most // 2],
            *named,
            *held,
            *are_set.values_list("name", flat=True)[:most],
            *busiest,
        ]
        found = self.describe(list(dict.fromkeys(chosen))[:most], now)
        return sorted(found, key=lambda scope: (-scope["waiting"], -scope["held"], scope["name"]))

    def describe(self, names: Iterable[str], now: float) -> list[ScopeStatus]:
        ledger = Ledger.read(names := list(names), now)
        return [self._status(ledger[name], now) for name in names]

    def _status(self, account: Account, now: float) -> ScopeStatus:
        limit, oldest = account.limit or Limit(), self.oldest.get(account.name)
        cooling = account.cooldown_until > now
        return {
            "name": account.name,
            "held": account.held,
            "limit": limit.slots,
            "rate": str(limit.rate) if limit.rate else None,
            "rate_used": account.used if limit.rate else None,
            "waiting": self.by_scope[account.name],
            "oldest_wait_seconds": None if oldest is None else round(max(0, now - oldest), 1),
            "paused": account.paused or cooling,
            "resumes_in_seconds": round(account.cooldown_until - now, 1) if cooling and not account.paused else None,
            "overridden": account.overridden,
            "declared": account.limit is not None,
        }
