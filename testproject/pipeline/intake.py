"""Turns files into documents, and puts them in line."""

import codecs
import os
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

from django.db import transaction
from django.db.models import Max

from testproject.pipeline.models import Document
from testproject.pipeline.tasks import summarize_all

TENANTS = ["north", "south", "east", "west"]
# Only the start of a longer file is sent.
MAX_BYTES = 4000


def files_in(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, but for the hidden ones."""
    for parent, folders, names in folder.walk():
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (parent / name for name in sorted(names) if not name.startswith("."))


def read(path: Path) -> str | None:
    """The start of a text file. None for one that is empty, binary, unreadable or no regular file."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES)
    except OSError:
        return None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return text if text.strip() and "\0" not in text else None


@transaction.atomic
def ingest(folder: Path, files: Iterable[Path]) -> tuple[int, int]:
    """Returns how many files were added, and how many skipped. Documents and actions commit together."""
    last = Document.objects.aggregate(last=Max("pk", default=0))["last"]
    added, skipped, tenants = 0, 0, cycle(TENANTS)
    for path in files:
        if text := read(path):
            name = os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")
            Document.objects.create(tenant=next(tenants), name=name, text=text)
            added += 1
        else:
            skipped += 1
    summarize_all.call(after=last)
    return added, skipped
