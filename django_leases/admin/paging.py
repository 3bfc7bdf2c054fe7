"""Pages that cost the same at any size: each follows an index from a cursor, and counts nothing."""

from typing import Any, NamedTuple

from django import forms
from django.db.models import Model, Q, QuerySet
from django.db.models.functions import Lower
from django.db.models.lookups import Contains
from django.http import HttpRequest

from django_leases import db, values

PAGE = 50
# No index serves a search, so one request tries it on this many rows, and offers to go on from there.
WINDOW = 50_000

type Cursor = dict[str, Any]


class Filters(forms.Form):
    """A page's query string. What is wrong in it is shown, and left out."""

    q = forms.CharField(max_length=255, required=False)
    scope = forms.CharField(max_length=values.MAX_NAME, required=False, strip=False)
    routine = forms.CharField(max_length=values.MAX_NAME, required=False, strip=False)
    page = forms.IntegerField(min_value=1, max_value=1000, required=False)
    # The cursor:
    id = forms.IntegerField(min_value=0, max_value=values.MAX_ID, required=False)
    since = forms.FloatField(required=False)
    name = forms.CharField(max_length=values.MAX_NAME, required=False, strip=False)

    def __init__(self, request: HttpRequest, **choices: dict[str, Any]) -> None:
        super().__init__(request.GET)
        for name, labels in choices.items():
            self.fields[name] = forms.ChoiceField(choices=labels, required=False)
        self.full_clean()
        self.given = {name: value for name, value in self.cleaned_data.items() if value not in ("", None)}


def containing(field: str, text: str) -> Q:
    """In any letter case. On MariaDB, `icontains` would follow our columns' exact collation."""
    return Q((f"{field}__contains", text)) | Q(Contains(Lower(field), text.lower()))


class Slice[M](NamedTuple):
    rows: list[M]
    next: Cursor | None
    gave_up: bool = False  # the window ended before the page was full


def after[M: Model](
    rows: QuerySet[M], order: list[str], cursor: Cursor, search: Q | None = None, size: int = PAGE
) -> Slice[M]:
    """The rows that follow the cursor. The keys in `order` are unique together, and all go one way."""
    keys, descending = [key.removeprefix("-") for key in order], order[0].startswith("-")

    rows, edge = rows.order_by(*order), None
    if cursor.keys() >= set(keys):
        rows = rows.filter(db.beyond(keys, [cursor[key] for key in keys], descending))
    if search:
        edge = next(iter(rows.values(*keys)[WINDOW - 1 : WINDOW]), None)
        within = db.beyond(keys, [edge[key] for key in keys], not descending, inclusive=True) if edge else Q()
        rows = rows.filter(search, within)
    found = list(rows[: size + 1])
    if len(found) > size:
        return Slice(found[:size], {key: getattr(found[size - 1], key) for key in keys})
    return Slice(found, edge, gave_up=bool(edge))
