"""Cursor pages that follow an index, and count nothing."""

from collections.abc import Sequence
from typing import Any

from django.core import signing
from django.db.models import Model, Q, QuerySet
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from django_leases import db
from django_leases.exceptions import InvalidInput
from django_leases.rest import fields

# How many rows one page may pass over in search of matches, when no index serves its filters.
SCAN = 100_000


class PageQuery(fields.Input):
    page_size = fields.count("The most results on a page.", 1, 500, default=100)
    cursor = fields.Parsed(lambda value, field: value, {"type": "string"}, "As given in `next`.", default=None)


def page[M: Model](
    request: Request,
    rows: QuerySet[M],
    keys: Sequence[str],
    page_size: int,
    cursor: str | None,
    *,
    descending: bool = False,
    matching: Q | None = None,
) -> tuple[list[M], str | None]:
    """A page of the `rows` that are `matching`, in the order of `keys`, and the address of the next one."""
    order = [f"-{key}" if descending else key for key in keys]
    signer = signing.Signer(salt=f"django_leases.cursor {rows.model.__name__} {order}")
    rows = rows.order_by(*order)
    if cursor:
        try:
            rows = rows.filter(db.beyond(keys, signer.unsign_object(cursor), descending))
        except signing.BadSignature:
            raise InvalidInput("This is no cursor of this list. Follow `next` as it is given.", "cursor") from None
    last: Sequence[Any] | None = None
    if matching:
        if len(edge := rows.values_list(*keys)[SCAN - 1 : SCAN + 1]) > 1:
            last, rows = edge[0], rows.filter(db.beyond(keys, edge[1], not descending))
        rows = rows.filter(matching)
    found = list(rows[: page_size + 1])
    if len(found) > page_size:
        last = [getattr(found[page_size - 1], key) for key in keys]
    following = last and replace_query_param(request.build_absolute_uri(), "cursor", signer.sign_object(last))
    return found[:page_size], following or None
