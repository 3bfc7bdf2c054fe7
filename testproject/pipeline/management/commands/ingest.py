from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from testproject.pipeline import intake


class Command(BaseCommand):
    help = "Adds each text file of a folder, and has every provider summarize it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path)

    def handle(self, *, folder: Path, **options: Any) -> None:
        if not folder.is_dir():
            raise CommandError(f"{str(folder)!r} is not a folder.")
        added, skipped = intake.ingest(folder, intake.files_in(folder))
        self.stdout.write(f"Text files added: {added}. Other files skipped: {skipped}.")
