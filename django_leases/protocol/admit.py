"""Keeps the lines: lets arrivals in, finds heads, and moves blocked lines out of the way. Under the turnstile."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b

from django_leases import conf, lines
from django_leases.db import Reply, Statement, Transaction

BATCH = 1000
# A scope with this many lines at once is passed over as a lane, not line by line.
CROWD = 32
# Each claim looks at each lane. While they are few, any scope that blocks may have one.
FEW_LANES, MOST_LANES = 8, 64

# Old entries stay in PostgreSQL's index until a vacuum, so a hand-off looks back only this many seconds.
RECENT = 2.0

NEXT_IN_LINE = """FROM {action} n WHERE n.state = 'waiting' AND n.line = l.name AND n.tier = l.tier AND n.id > l.head
    ORDER BY n.id, n.since LIMIT 1"""
FIRST_IN_LANES = """SELECT (
    SELECT f.name FROM {line} f WHERE f.parked_on = '' AND f.lane = lane.id ORDER BY f.tier, f.turn, f.opener LIMIT 1
) AS name FROM {lane} lane"""
_DUE = "SELECT id, line FROM {action} WHERE admit_at > {now} - :within AND admit_at <= {now}"
ARRIVALS = Statement(f"{_DUE} ORDER BY admit_at LIMIT {BATCH} {{skip_locked}}")
LATEST_ARRIVALS = Statement(f"{_DUE} ORDER BY admit_at DESC LIMIT 20 {{skip_locked}}")
ANY_ARRIVAL = Statement(f"{_DUE} ORDER BY admit_at LIMIT 1 {{skip_locked}}")
OPEN_LANE = Statement("INSERT {or_ignore} INTO {lane} (id, name) VALUES (:id, :name) {on_conflict}")
OPEN_LINES = Statement("""
    INSERT {or_ignore} INTO {line} (name, lane, head, tier, turn, opener)
    SELECT line, :lane, id, tier, round(admit_at * 1000000), id FROM {action} WHERE id IN :ids {on_conflict}
""")
ADMIT = Statement("""
    UPDATE {action} SET admit_at = NULL, since = CASE WHEN state = 'scheduled' THEN :now ELSE since END,
    state = CASE WHEN state IN ('scheduled', 'deferred') THEN 'waiting' ELSE state END WHERE id IN :ids
""")
_FIRST = "FROM {action} a WHERE a.state = 'waiting' AND a.line = {line}.name ORDER BY a.tier, a.id LIMIT 1"
FIND_HEADS = Statement(f"""
    UPDATE {{line}} SET head = COALESCE((SELECT a.id {_FIRST}), 0), tier = COALESCE((SELECT a.tier {_FIRST}), 0),
    parked_on = '', wake_at = NULL
    WHERE name IN :names AND (parked_on <> '' OR head <> COALESCE((SELECT a.id {_FIRST}), 0))
""")
CLOSE_LINES = Statement("DELETE FROM {line} WHERE name IN :names AND head = 0")
CLOSE_LANES = Statement("DELETE FROM {lane} WHERE id NOT IN (SELECT lane FROM {line})")
CHANGE_LANE = Statement("UPDATE {line} SET lane = :lane WHERE name IN :names")
PARK = Statement("UPDATE {line} SET parked_on = :scope, wake_at = :wake_at WHERE name = :name")
UNPARK = Statement("UPDATE {line} SET parked_on = '', wake_at = NULL WHERE parked_on IN :scopes")
UNPARK_ALL = Statement("UPDATE {line} SET parked_on = '', wake_at = NULL WHERE wake_at IS NOT NULL")
DUE_LINES = Statement(f"SELECT name FROM {{line}} WHERE wake_at <= {{now}} ORDER BY wake_at LIMIT {BATCH}")
OF_FUNCTION = Statement(f"""
    SELECT id FROM {{action}} WHERE state = 'waiting' AND line = :line AND func = :func
    ORDER BY tier, id LIMIT {BATCH} {{skip_locked}}
""")
MOVE = Statement("UPDATE {action} SET line = :line, admit_at = {now} WHERE id IN :ids")
SET_ASIDE = Statement("""
    UPDATE {action} SET state = 'deferred', generation = generation + 1, admit_at = :until, note = :note
    WHERE id = :id AND {its_state} = 'waiting'
""")


class Lanes:
    """Decides which lane a line belongs in: the one named for those of its scopes that many lines share."""

    def __init__(self, tx: Transaction, names: Iterable[str]) -> None:
        self.tx = tx
        self.names = set(names)

    def crowded(self, names: Collection[str]) -> set[str]:
        counts = Counter(scope for name in names for scope in lines.scopes_of(name))
        return {scope for scope, count in counts.items() if count >= CROWD}

    def shared(self) -> set[str]:
        return {scope for name in self.names for scope in lines.scopes_of(name)}

    def for_line(self, line: str, shared: Collection[str]) -> str | None:
        lane = lines.narrowed(line, (scope for scope in lines.scopes_of(line) if scope in shared))
        if lane not in self.names and len(self.names) >= MOST_LANES:
            return None
        self.names.add(lane)
        return lane

    def open(self, lane: str) -> int:
        self.tx.add(OPEN_LANE, id=lane_id(lane), name=lane)
        return lane_id(lane)


def lane_id(lane: str) -> int:
    return int.from_bytes(blake2b(lane.encode(), digest_size=7).digest())


def arrivals(tx: Transaction, *, recent: bool) -> Reply:
    return tx.add(ARRIVALS, within=RECENT if recent else 1e12)


def admit(tx: Transaction, arrived: Sequence[tuple[int, str]], lanes: Lanes, now: float) -> list[str]:
    """Tells the lines of their arrivals, and returns their names."""
    if len(arrived) == BATCH:
        # So that a lone action need not wait until a flood of new lines has been let in.
        arrived = [*arrived, *tx.add(LATEST_ARRIVALS, within=1e12).rows]
    firsts = {line: action_id for action_id, line in reversed(arrived)}
    shared = lanes.shared() | lanes.crowded(firsts)
    by_lane = defaultdict(list)
    for line, action_id in firsts.items():
        by_lane[lanes.for_line(line, shared) or lines.narrowed(line, ())].append(action_id)
    for lane, ids in by_lane.items():
        tx.add(OPEN_LINES, lane=lanes.open(lane), ids=ids)
    tx.add(ADMIT, ids=[action_id for action_id, _ in arrived], now=now)
    find_heads(tx, list(firsts))
    return list(firsts)


def find_heads(tx: Transaction, names: list[str]) -> None:
    """Looks up the heads of these lines anew, and closes those that have none."""
    tx.add(FIND_HEADS, names=names)
    tx.add(CLOSE_LINES, names=names)


def wake_due(tx: Transaction) -> bool:
    """Unparks the lines whose time has come. True if there may be more."""
    names = [name for (name,) in tx.add(DUE_LINES).rows]
    if names:
        find_heads(tx, names)
    return len(names) == BATCH


def park(tx: Transaction, line: str, scope: str, until: float | None, now: float) -> None:
    """A release or an operator unparks it. If that wake is missed, the backoff cap does."""
    tx.add(PARK, name=line, scope=scope, wake_at=min(until or 1e18, now + max(1, conf.settings().backoff_cap)))


def set_apart(tx: Transaction, line: str, func: str) -> None:
    """Gives a function that this worker's code lacks a line of its own, where it blocks nobody."""
    ids = [action_id for (action_id,) in tx.add(OF_FUNCTION, line=line, func=func).rows]
    tx.add(MOVE, line=lines.apart(line, func), ids=ids)
    find_heads(tx, [line])


def set_aside(tx: Transaction, line: str, action_id: int, note: str, now: float) -> None:
    """Defers a head that cannot be granted as things stand, so that its line can move."""
    wait = max(1, min(conf.settings().backoff_base, conf.settings().backoff_cap))
    tx.add(SET_ASIDE, id=action_id, note=note, until=now + wait)
    find_heads(tx, [line])
