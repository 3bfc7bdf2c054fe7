"""A line's name: its queue and its scopes, as text that the database can index, group and search."""

import json
from collections.abc import Iterable
from functools import lru_cache
from zlib import crc32

from django_leases.values import SEPARATOR

type Needs = dict[str, int]  # scope: amount

MAX_NAME = 600
# The queue of callers of `lease()`, who are their own workers.
CALLERS = ""
# Follows the queue in a line that holds one function, which some worker's code did not know.
_APART = "\x1e"


def name_of(queue: str, scopes: Iterable[str]) -> str:
    return SEPARATOR.join([queue, *sorted(scopes), ""])


@lru_cache(4096)
def scopes_of(name: str) -> tuple[str, ...]:
    return tuple(name.split(SEPARATOR)[1:-1])


def queue_of(name: str) -> str:
    return name.partition(SEPARATOR)[0].partition(_APART)[0]


def narrowed(name: str, scopes: Iterable[str]) -> str:
    """The name with only these scopes: the name of a lane."""
    return name_of(name.partition(SEPARATOR)[0], scopes)


def apart(name: str, func: str) -> str:
    return name_of(f"{queue_of(name)}{_APART}{crc32(func.encode()):x}", scopes_of(name))


def is_apart(name: str) -> bool:
    return _APART in name.partition(SEPARATOR)[0]


def needs_of(name: str, amounts: str) -> Needs:
    """What an action needs. `amounts` is JSON for the amounts other than 1."""
    if not amounts:
        return dict.fromkeys(scopes_of(name), 1)
    try:
        given = json.loads(amounts)
        return {scope: max(1, int(given.get(scope, 1))) for scope in scopes_of(name)}
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The stored amounts cannot be read: {error}") from None
