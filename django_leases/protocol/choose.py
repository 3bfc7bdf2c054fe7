"""Walks the heads of the lines in order, and finds who starts next and whom to ring for. Under the turnstile."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from django_leases import engine, lines
from django_leases.db import Statement, Transaction
from django_leases.lines import Needs
from django_leases.protocol import admit
from django_leases.protocol.ledger import Block, Ledger, Reason

# How long a head stands first, and is overtaken, before slots are saved for it.
PATIENCE = 2.0
# The sizes of the further looks into lanes that one transaction may take.
PAGES = (8, 8, 100, 500, 500)

# The head's row is locked, so that its start cannot fail. If someone is cancelling it, its line is skipped.
# There is no join for the planner to turn inside out when its statistics are stale.
_ITS = "FROM {action} WHERE id = l.head AND {its_state} = 'waiting' AND NULLIF(line, '') = l.name"
_HEADS = f"""
    SELECT l.tier, l.turn, l.opener, l.head, l.name, (SELECT name FROM {{lane}} WHERE id = l.lane),
    (SELECT func {_ITS}), (SELECT amounts {_ITS}), (SELECT generation {_ITS} {{skip_locked}}),
    (SELECT n.id {admit.NEXT_IN_LINE}),
    (SELECT b.opener FROM {{line}} b WHERE b.parked_on = '' AND b.lane = l.lane
        ORDER BY b.tier DESC, b.turn DESC, b.opener DESC LIMIT 1)
"""
FIRST_LINES = f"{{line}} l WHERE l.name {{among}} {admit.FIRST_IN_LANES} {{end_among}}"
FIRST_HEADS = Statement(f"{_HEADS} FROM {FIRST_LINES}")
NEXT_HEADS = Statement(f"""
    {_HEADS} FROM {{line}} l WHERE parked_on = '' AND lane = :lane
    AND (tier, turn, opener) > (:tier, :turn, :opener) ORDER BY l.tier, l.turn, l.opener LIMIT :size
""")
WAITING = Statement("""
    SELECT COUNT(*) FROM (
        SELECT 1 AS one FROM {action} WHERE state = 'waiting' AND line = :line AND (tier, id) >= (:tier, :head)
        ORDER BY tier, id LIMIT :most
    ) waiting
""")
HELD_BY_OVERTAKERS = Statement("""
    SELECT COALESCE(SUM(amount), 0) FROM {leaseslot} WHERE scope = :scope AND (tier, turn) > (:tier, :turn)
    AND token > (SELECT since * 1000000 FROM {action} WHERE id = :head)
""")
LIVE_QUEUES = Statement("SELECT queue, MAX(idle) FROM {cluster} WHERE NOT deaf AND expires_at > {now} GROUP BY queue")


class Head(NamedTuple):
    tier: int
    turn: int
    opener: int
    id: int
    line: str
    lane: str
    func: str | None  # None if the action has left the line
    amounts: str
    generation: int | None  # None if someone else has its row locked
    next_id: int | None
    last_opener: int  # of the last line in its lane


@dataclass(frozen=True, slots=True)
class Taker:
    """Who is claiming: the queue that it serves (None for all), and the functions that its code has."""

    holder: str
    queue: str | None
    knows: Callable[[str], bool]


class Choice:
    """One walk. At most one head wins: a caller of `lease()`, or one that the taker can run."""

    def __init__(self, tx: Transaction, ledger: Ledger, taker: Taker | None, *, takes: bool, thorough: bool) -> None:
        self.tx, self.ledger, self.taker, self.takes, self.thorough = tx, ledger, taker, takes, thorough
        self.won: Head | None = None
        self.wanted: Counter[str] = Counter()  # doorbells, by queue
        self.wake_at: float | None = None  # when time alone lets a blocked head start
        self.again = False  # lines have moved, and another walk may find more
        self._heads: list[Head] = []
        self._last: dict[str, Head] = {}  # of each lane that may have more lines, the last one fetched
        self._passed: set[str] = set()
        self._paged: set[str] = set()
        self._pages = iter(PAGES)
        self._blocked: list[tuple[Head, Block]] = []
        self._stale: list[str] = []
        self._live: dict[str, int] | None = None

    def start_from(self, rows: Sequence[Any]) -> None:
        self._heads = [Head(*row) for row in rows]
        heapify(self._heads)
        self._last = {head.lane: head for head in self._heads}
        self._lanes = admit.Lanes(self.tx, self._last)
        self.ledger.load(scope for head in self._heads for scope in lines.scopes_of(head.line))

    def winner(self) -> tuple[Head, Needs] | None:
        """Walks on until a head wins. After a win it walks to the end, to count the doorbells."""
        while self._heads:
            head = heappop(self._heads)
            if head.lane in self._passed or (self.won and self._is_full(head.lane)):
                continue
            needs = self._consider(head)
            if needs is not None:
                self.won = head
                return head, needs
            self._look_behind(head)
        return None

    def would_repeat(self, head: Head) -> bool:
        """Whether the winner's line would win again if its slots came back: it has won from the very back."""
        is_last = head.last_opener == head.opener and all(other.tier > head.tier for other in self._heads)
        return is_last and not (self.again or self._stale or self.wanted or head.amounts)

    def count_the_rest(self, head: Head, needs: Needs) -> None:
        if head.next_id:
            self._want(head, needs)
        self._look_behind(head)
        self.winner()

    def _consider(self, head: Head) -> Needs | None:
        """Returns the head's needs if it wins."""
        if head.func is None:
            self._stale.append(head.line)
            return None
        if head.generation is None:
            return None
        try:
            needs = lines.needs_of(head.line, head.amounts)
        except ValueError as error:
            self._set_aside(head, str(error))
            return None
        queue = lines.queue_of(head.line)
        mine = self.taker is not None and self.taker.queue in (queue, None)
        if head.func and not (mine and self.taker and self.taker.knows(head.func)):
            if lines.is_apart(head.line):
                self._passed.add(head.lane)
                return None
            if mine:
                admit.set_apart(self.tx, head.line, head.func)
                self.again = True
                return None
        if blocks := self.ledger.blocks(needs):
            self._hold_back(head, needs, blocks)
            return None
        if not self.won and (not head.func or (mine and self.takes)):
            return needs
        self._want(head, needs)
        if self.won or self._idle_workers().get(queue):
            self.ledger.save(needs)  # it is its turn, and a worker of its own is on the way
        elif head.func:
            self._passed.add(head.lane)
        return None

    def _want(self, head: Head, needs: Needs) -> None:
        room = self.ledger.times(needs)
        if not head.func:
            self.again |= room > 0
            return
        queue = lines.queue_of(head.line)
        most = min(room, engine.workers(queue) - self.wanted[queue])
        if most > 1 and head.next_id:
            [(waiting,)] = self.tx.add(WAITING, line=head.line, tier=head.tier, head=head.id, most=most).rows
            self.wanted[queue] += waiting
        elif most > 0:
            self.wanted[queue] += 1
        if self.wanted[queue] >= engine.workers(queue):
            self._passed.add(head.lane)

    def _idle_workers(self) -> dict[str, int]:
        """Of each queue that has a cluster."""
        if self._live is None:
            self._live = dict(self.tx.add(LIVE_QUEUES).rows)
        return self._live

    def _has_cluster(self, head: Head) -> bool:
        queue = lines.queue_of(head.line)
        return not head.func or bool(self.taker and self.taker.queue in (queue, None)) or queue in self._idle_workers()

    def _hold_back(self, head: Head, needs: Needs, blocks: list[Block]) -> None:
        for block in blocks:
            if block.reason is Reason.OVERSIZE and head.func:
                limit = self.ledger[block.scope].limit
                self._set_aside(head, f"It needs {needs[block.scope]} of {block.scope}, which has {limit}.")
                return
        last = max(blocks, key=lambda block: block.until or 0)
        if last.until:
            self.wake_at = min(last.until, self.wake_at or last.until)
        saved = self._to_save(head, needs, blocks, last)
        saved = saved if saved and self._has_cluster(head) else {}
        self.ledger.save(saved)
        shared = lines.scopes_of(head.lane)
        if not saved and not any(block.scope in shared for block in blocks):
            self._blocked.append((head, last))
        elif not saved and not self.thorough and self._last.get(head.lane) is head and head.lane in self._paged:
            self._passed.add(head.lane)  # a smaller amount may fit, but a hand-off does not look far for it

    def _to_save(self, head: Head, needs: Needs, blocks: list[Block], last: Block) -> Needs:
        """What to keep from those behind this head, which would otherwise starve.

        A head starves only if later ones keep taking what it waits for. If an earlier holder blocks it,
        saving would idle the other scopes for nothing.
        """
        now, ledger = self.ledger.now, self.ledger
        if any(block.reason not in (Reason.FULL, Reason.RATE) or ledger[block.scope].saved for block in blocks):
            return {}
        full = [block.scope for block in blocks if block.reason is Reason.FULL]
        if full and (sum(needs.values()) == 1 or now - head.turn / 1e6 < PATIENCE):
            return {}
        for scope in full:
            account = ledger[scope]
            if account.limit and (slots := account.limit.slots):
                overtaken = self.tx.add(HELD_BY_OVERTAKERS, scope=scope, tier=head.tier, turn=head.turn, head=head.id)
                if account.held - int(overtaken.rows[0][0]) + needs[scope] > slots:
                    return {}
        if last.until is None:
            return needs
        if last.until - now > PATIENCE:
            return {last.scope: needs[last.scope]} if needs[last.scope] > 1 else {}
        return {scope: n for scope, n in needs.items() if (limit := ledger[scope].limit) and limit.rate}

    def _set_aside(self, head: Head, note: str) -> None:
        admit.set_aside(self.tx, head.line, head.id, note, self.ledger.now)
        self.again = True

    def _is_full(self, lane: str) -> bool:
        return any(self.ledger[scope].room(self.ledger.now) < 1 for scope in lines.scopes_of(lane))

    def _look_behind(self, head: Head) -> None:
        """Fetches more of the head's lane, unless one of the lane's scopes has no room for any of it."""
        lane = head.lane
        if self._is_full(lane):
            self._passed.add(lane)
        if lane in self._passed or self._last.get(lane) is not head or head.last_opener == head.opener:
            return
        size = next(self._pages, 0) if lane in self._paged else PAGES[0]
        self._paged.add(lane)
        if not size:
            self.again |= bool(self._blocked or self._stale)
            return
        rows = self.tx.add(
            NEXT_HEADS, lane=admit.lane_id(lane), tier=head.tier, turn=head.turn, opener=head.opener, size=size
        ).rows
        heads = [Head(*row) for row in rows]
        heads = [found for found in heads if not self.won or found.line != self.won.line]
        for found in heads:
            heappush(self._heads, found)
        if len(rows) == size:
            self._last[lane] = max(heads)
        self.ledger.load(scope for found in heads for scope in lines.scopes_of(found.line))

    def tidy(self) -> None:
        """Moves the blocked lines to where the next walk will not meet them one by one."""
        if self._stale:
            admit.find_heads(self.tx, self._stale)
            self.again = True
        if not self._blocked:
            return
        self.tx.add(admit.CLOSE_LANES)
        lanes, now = self._lanes, self.ledger.now
        shared = lanes.shared() | lanes.crowded([head.line for head, _ in self._blocked])
        moves = defaultdict(list)
        for head, block in self._blocked:
            if len(lanes.names) < admit.FEW_LANES:
                shared.add(block.scope)
            if block.scope in shared and (lane := lanes.for_line(head.line, shared)):
                moves[lane].append(head.line)
            else:
                # No release will tell when slots are no longer being saved, or that other hosts know the scope.
                until = now + 1 if block.reason in (Reason.SAVED, Reason.UNDECLARED) else block.until
                admit.park(self.tx, head.line, block.scope, until, now)
        for lane, names in moves.items():
            self.tx.add(admit.CHANGE_LANE, lane=lanes.open(lane), names=names)
