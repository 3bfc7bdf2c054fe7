"""What each scope allows right now: its limit, less what is held, charged and saved."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import batched
from typing import NamedTuple, Self

from django_leases import conf, db
from django_leases.db import Statement
from django_leases.db.session import Session
from django_leases.limits import Limit, Rate
from django_leases.lines import Needs
from django_leases.protocol.admit import FIRST_IN_LANES
from django_leases.values import MAX_COUNT, SEPARATOR


def _accounts(scopes: str, names: str) -> str:
    return f"""
        SELECT 0, scope, amount, expires_at, '' FROM {{charge}} WHERE scope {scopes} AND expires_at > {{now}}
        UNION ALL SELECT 1, scope, SUM(amount), 0, '' FROM {{leaseslot}} WHERE scope {scopes} GROUP BY scope
        UNION ALL SELECT 2, name, CASE WHEN paused THEN 1 ELSE 0 END, cooldown_until, override
        FROM {{scope}} WHERE name {names}
    """


ACCOUNTS = Statement(_accounts("IN :scopes", "IN :names"))
# Its last rows say whose accounts these are.
FIRST_ACCOUNTS = Statement(f"""
    WITH wanted AS (SELECT {{scopes_in_name}} AS scope FROM ({FIRST_IN_LANES}) firsts)
    {_accounts("= ANY(ARRAY(TABLE wanted))", "= ANY(ARRAY(TABLE wanted) || :patterns)")}
    UNION ALL SELECT 3, scope, 0, 0, '' FROM wanted
""")
OPEN_BUCKET = Statement("""
    INSERT {or_ignore} INTO {charge} (scope, bucket, amount, expires_at) VALUES (:scope, :bucket, 0, 0)
    {on_conflict}
""")
CHARGE = Statement("""
    UPDATE {charge} SET amount = {greatest}(amount + :amount, 0), expires_at = {greatest}(expires_at, :expires_at)
    WHERE scope = :scope AND bucket = :bucket
""")
PROLONG = Statement("""
    UPDATE {charge} SET expires_at = {greatest}(expires_at, :until)
    WHERE scope = :scope AND bucket = :bucket AND expires_at > :now
""")


class Reason(StrEnum):
    UNDECLARED = "undeclared"
    OVERSIZE = "oversize"
    PAUSED = "paused"
    COOLDOWN = "cooldown"
    FULL = "full"
    RATE = "rate"
    SAVED = "saved"


class Block(NamedTuple):
    """Why a scope cannot grant an amount, and until when, if time alone will change that."""

    scope: str
    reason: Reason
    until: float | None = None


class Charged(NamedTuple):
    """Where a grant stands in a rate's window."""

    rate: Rate
    bucket: int
    amount: int
    excess: tuple[tuple[int, int], ...] = ()  # what settling has added since: buckets and amounts


@dataclass(slots=True)
class Account:
    name: str
    limit: Limit | None  # None if this process's settings do not declare the scope
    overridden: bool = False
    paused: bool = False
    cooldown_until: float = 0
    held: int = 0
    used: int = 0  # of the rate
    charges: list[tuple[float, int]] = field(default_factory=list)  # when each leaves the window, and its amount
    saved: int = 0  # for heads that stand earlier in the order

    def room(self, now: float) -> int:
        if not self.limit or self.paused or self.cooldown_until > now:
            return 0
        slots, rate = self.limit.slots, self.limit.rate
        free = min(slots - self.held if slots else MAX_COUNT, rate.units - self.used if rate else MAX_COUNT)
        return free - self.saved

    def block(self, amount: int, now: float) -> Block | None:
        if amount <= self.room(now):
            return None
        if not (limit := self.limit):
            return Block(self.name, Reason.UNDECLARED)
        if amount > limit.capacity:
            return Block(self.name, Reason.OVERSIZE)
        if self.paused:
            return Block(self.name, Reason.PAUSED)
        if self.cooldown_until > now:
            return Block(self.name, Reason.COOLDOWN, self.cooldown_until)
        if limit.slots and self.held + amount > limit.slots:
            return Block(self.name, Reason.FULL)
        excess = self.used + amount - limit.rate.units if limit.rate else 0
        for expires_at, charged in sorted(self.charges) if excess > 0 else ():
            if (excess := excess - charged) <= 0:
                return Block(self.name, Reason.RATE, expires_at)
        return Block(self.name, Reason.SAVED)


class Ledger:
    """The accounts of the scopes that have been asked for. Under the turnstile it is exact."""

    def __init__(self, session: Session, now: float = 0) -> None:
        self.session, self.now = session, now
        self._accounts: dict[str, Account] = {}
        self._asked: dict[str, tuple[list[str], db.Reply]] = {}
        self._ahead: db.Reply | None = None

    @classmethod
    def read(cls, scopes: Iterable[str], now: float = 0) -> Self:
        """A ledger to look at, with no lock."""
        ledger = cls(Session(), now)
        ledger.load(scopes)
        return ledger

    def load(self, scopes: Iterable[str]) -> None:
        """Asks for these accounts. They arrive with the session's next round trip."""
        if ahead := self._ahead:
            self._ahead = None
            self._open({row[1] for row in ahead.rows if row[0] == 3}, ahead)
        new = [scope for scope in dict.fromkeys(scopes) if scope not in self._accounts and scope not in self._asked]
        for batch in map(list, batched(new, 1000, strict=False)):
            names = list({*batch, *(entry for scope in batch for entry in conf.entries(scope))})
            asked = batch, self.session.add(ACCOUNTS, scopes=batch, names=names)
            self._asked |= dict.fromkeys(batch, asked)

    def load_ahead(self) -> None:
        """Asks for the accounts of each lane's first line before those are known, which saves a round trip."""
        if self.session.dialect.arrays:
            self._ahead = self.session.add(FIRST_ACCOUNTS, separator=SEPARATOR, patterns=list(conf.settings().patterns))

    def __getitem__(self, scope: str) -> Account:
        if scope not in self._accounts:
            self.load([scope])
        if scope not in self._accounts:
            self._open(*self._asked[scope])
        return self._accounts[scope]

    def _open(self, scopes: Iterable[str], reply: db.Reply) -> None:
        stored = {row[1]: row[2:] for row in reply.rows if row[0] == 2}
        for scope in scopes:
            entries = conf.entries(scope)
            account = self._accounts[scope] = Account(scope, conf.settings().limits[entries[0]] if entries else None)
            # A pause on any pattern that matches holds. Of the overrides, only the scope's own and its entry's.
            for name in (*entries[::-1], scope) if stored else ():
                if name in stored:
                    paused, cooldown_until, override = stored[name]
                    account.paused |= bool(paused)
                    account.cooldown_until = max(account.cooldown_until, cooldown_until)
                    if entries and name in (scope, entries[0]) and (limit := _parse(override)):
                        account.limit, account.overridden = limit, True
        for kind, scope, amount, expires_at, _ in reply.rows:
            if kind == 0:
                self._accounts[scope].used += int(amount)
                self._accounts[scope].charges.append((expires_at, int(amount)))
            elif kind == 1:
                self._accounts[scope].held = int(amount)

    def blocks(self, needs: Needs) -> list[Block]:
        return [block for scope, amount in needs.items() if (block := self[scope].block(amount, self.now))]

    def times(self, needs: Needs) -> int:
        """How many such leases there is room for."""
        return min((self[scope].room(self.now) // amount for scope, amount in needs.items()), default=MAX_COUNT)

    def save(self, needs: Needs) -> None:
        for scope, amount in needs.items():
            self[scope].saved += amount

    def take(self, needs: Needs) -> dict[str, Charged]:
        """Counts a grant, and charges it to each rate."""
        charged = {}
        for scope, amount in needs.items():
            account = self[scope]
            account.held += amount
            if account.limit and (rate := account.limit.rate):
                charged[scope] = charge(self.session, scope, rate, amount, self.now)
                account.used += amount
                account.charges.append((self.now + rate.window + rate.margin, amount))
        return charged


def bucket_of(rate: Rate, moment: float) -> int:
    """Starts share a row for each hundredth of the window, and all leave the window with the last of them."""
    width = max(1, int(rate.window * 10))
    return int(moment * 1000) // width * width


def charge(session: Session, scope: str, rate: Rate, amount: int, now: float) -> Charged:
    bucket = bucket_of(rate, now)
    session.add(OPEN_BUCKET, scope=scope, bucket=bucket)
    session.add(CHARGE, scope=scope, bucket=bucket, amount=amount, expires_at=now + rate.window + rate.margin)
    return Charged(rate, bucket, amount)


@lru_cache(256)
def _parse(override: str) -> Limit | None:
    try:
        return Limit.parse(json.loads(override)) if override else None
    except ValueError:
        return None  # edited by hand: the setting holds
