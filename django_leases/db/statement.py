"""SQL that is written once and built once. On the hot paths the ORM spends longer building than running."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django_leases.db.dialects import Dialect

_PARAMETER = re.compile(r"(IN )?:(\w+)")


class _Words(dict[str, str]):
    def __missing__(self, model: str) -> str:
        return f"django_leases_{model}"


@dataclass(slots=True)
class Built:
    sql: str  # with a %s for each of `names`
    names: tuple[str, ...]
    lists: frozenset[str]  # the names whose %s must be repeated for each item

    def bind(self, given: Mapping[str, Any]) -> tuple[str, list[Any]]:
        if not self.lists:
            return self.sql, [given[name] for name in self.names]
        marks: list[str] = []
        params: list[Any] = []
        for name in self.names:
            items = given[name] if name in self.lists else [given[name]]
            marks.append(", ".join(["%s"] * len(items)) or "NULL")
            params += items
        return self.sql % tuple(marks), params


@dataclass(eq=False)
class Statement:
    """SQL with `:name` parameters, `IN :name` for lists, `{model}` tables and the dialect's `{words}`.

    `returning` is a SELECT of the row that was written: for MySQL, which has no RETURNING to do it in one.
    """

    sql: str
    returning: str = ""
    _built: dict[object, tuple[Built, Built | None]] = field(default_factory=dict, repr=False)

    def build(self, dialect: Dialect, skewed: bool) -> tuple[Built, Built | None]:
        """The statement, and the one that reads what it wrote if it cannot do so itself."""
        key = dialect, skewed
        if key not in self._built:
            sql, second = self.sql, None
            if self.returning and dialect.returning:
                sql += " RETURNING" + self.returning.removeprefix("SELECT").rpartition("FROM")[0]
            elif self.returning:
                second = _build(self.returning, dialect, skewed)
            self._built[key] = _build(sql, dialect, skewed), second
        return self._built[key]


def _build(sql: str, dialect: Dialect, skewed: bool) -> Built:
    skew = " + COALESCE((SELECT skew FROM django_leases_turnstile), 0)" if skewed else ""
    # As a subquery the clock is read once, so PostgreSQL can look it up in an index.
    words = _Words(dialect.words, now=f"(SELECT {dialect.words['clock']}{skew})")
    # For a row that is found by its id: stale statistics can make an index on `state` look better.
    words["its_state"] = "NULLIF(state, '')"
    text = " ".join(sql.split()).format_map(words)
    found = _PARAMETER.findall(text)
    in_list = "= ANY(%s)" if dialect.arrays else "IN (%s)"
    return Built(
        sql=_PARAMETER.sub(lambda match: in_list if match[1] else "%s", text),
        names=tuple(name for _, name in found),
        lists=frozenset(name for is_list, name in found if is_list and not dialect.arrays),
    )
