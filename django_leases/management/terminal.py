"""What the commands share: plain tables, and errors that say what to type."""

from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import combining, east_asian_width

from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError

from django_leases.exceptions import InvalidInput
from django_leases.values import printable


class Command(BaseCommand):
    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except InvalidInput as error:
            raise CommandError(printable(str(error))) from None
        except DatabaseError as error:
            cause = printable(str(error).strip().partition("\n")[0])
            raise CommandError(f"{cause}\nIs the database up, and has `python manage.py migrate` been run?") from error

    def say(self, line: str) -> None:
        self.stdout.write(printable(line))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(_padded, row, widths, strict=True)).rstrip() for row in cells]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    return sum(1 + (east_asian_width(c) in ("W", "F")) for c in text if not combining(c))
