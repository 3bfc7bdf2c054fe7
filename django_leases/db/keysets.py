"""The condition by which a page follows an index from a cursor."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Field, Func, Q, Value


def beyond(keys: Sequence[str], position: Sequence[Any], descending: bool, *, inclusive: bool = False) -> Q:
    """The rows that come after `position` in the order of `keys`, which all go one way."""
    side = "lt" if descending else "gt"
    lookup = f"{side}e" if inclusive else side
    if len(keys) == 1:
        return Q((f"{keys[0]}__{lookup}", position[0]))
    columns, marks = (Func(*row, function="", output_field=Field()) for row in (keys, map(Value, position)))
    # MySQL seeks by the first condition alone; the others seek by the comparison of rows.
    return Q((f"{keys[0]}__{side}e", position[0]), Field.get_class_lookups()[lookup](columns, marks))
