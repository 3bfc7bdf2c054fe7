import json
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import suppress
from time import sleep
from typing import Any

from django.core.management import CommandError

from django_leases import values
from django_leases.management import terminal
from django_leases.status.health import UNHEALTHY
from django_leases.status.overview import snapshot
from django_leases.status.scopes import ScopeStatus
from django_leases.status.why import duration

MOST_ROWS = 40
CLEAR_SCREEN = "\x1b[H\x1b[J"


class Command(terminal.Command):
    help = "Shows whether work flows, what holds it up, and what to do. It changes nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--format", type=str.lower, choices=["table", "json"], default="table")
        parser.add_argument("--check", action="store_true", help=f"exit with 1 on {', '.join(UNHEALTHY)}")
        parser.add_argument(
            "--watch", nargs="?", const="2", metavar="SECONDS", help="show it again every 2 s, until Ctrl-C"
        )

    def handle(self, *, format: str, check: bool, watch: object, **options: Any) -> None:
        every = None if watch in (None, False) else values.seconds(2 if watch is True else watch, "--watch", least=0.1)
        with suppress(KeyboardInterrupt):
            while True:
                status = snapshot()
                if format.lower() == "json":
                    self.stdout.write(json.dumps(status, indent=None if every else 2))
                else:
                    self._show(status, again=bool(every))
                self.stdout.flush()
                if check and (condition := status["health"]["condition"]) in UNHEALTHY:
                    raise CommandError(f"The condition is {condition}.")
                if not every:
                    return
                sleep(every)

    def _show(self, status: Mapping[str, Any], *, again: bool) -> None:
        condition, advice = status["health"]["condition"], status["health"]["advice"]
        paint = self.style.ERROR if condition in UNHEALTHY else self.style.SUCCESS
        start = CLEAR_SCREEN if again and self.stdout.isatty() else "\n" * again
        self.stdout.write(f"{start}{paint(condition)}: {values.printable(advice)}")
        for line in _lines(status):
            self.say(line)


def _lines(status: Mapping[str, Any]) -> Iterator[str]:
    scopes = status["scopes"]
    yield ""
    yield from terminal.table(["SCOPE", "HELD", "RATE", "WAITING", "OLDEST", "NOTE"], map(_scope, scopes[:MOST_ROWS]))
    if len(scopes) > MOST_ROWS:
        yield f"and {len(scopes) - MOST_ROWS}{'+' * status['scopes_capped']} quieter scopes: see --format json"
    if status["scope_waiting_capped"]:
        yield "There are too many lines to read, so each scope has at least this many waiters."
    yield ""
    yield f"actions   {_counts(status['actions'])}"
    waiters = status["waiters"]
    if waiters["sampled"]:
        over = f" over the earliest {waiters['sampled']}" * waiters["sample_capped"]
        generations = f"generation median {waiters['generation_median']}, max {waiters['generation_max']}"
        yield f"waiters   {waiters['pending']} pending, {generations}{over}"
    if any(status["leases"].values()):
        yield f"lease()   {_counts(status['leases'])}"
    for unknown in status["unknown_functions"][:MOST_ROWS]:
        yield f"unknown   {unknown['func']}: {unknown['waiting']} waiting for a worker whose code has it"
    yield f"routines  {_counts(status['routines'])}"
    if duplicated := status["schedules"]["duplicated"]:
        yield f"django-q2 {duplicated} duplicated schedules. To list them: python manage.py leases reconcile --dry-run"
    if clusters := status["clusters"]:
        yield ""
        yield from terminal.table(["CLUSTER", "QUEUE", "BUSY", "UP", "NOTE"], map(_cluster, clusters))


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {name.replace('_', ' ')}" for name, number in counts.items())


def _scope(scope: ScopeStatus) -> list[object]:
    cooldown, oldest = scope["resumes_in_seconds"], scope["oldest_wait_seconds"]
    notes = {
        "paused" if cooldown is None else f"paused for {duration(cooldown)} more": scope["paused"],
        "limit overridden": scope["overridden"],
        "not declared": not scope["declared"],
    }
    return [
        scope["name"],
        f"{scope['held']}/{scope['limit'] or '-'}",
        scope["rate"] and f"{scope['rate_used']} of {scope['rate']}",
        scope["waiting"],
        None if oldest is None else duration(oldest),
        ", ".join(note for note, applies in notes.items() if applies),
    ]


def _cluster(cluster: Mapping[str, Any]) -> list[object]:
    busy = f"{cluster['workers'] - cluster['idle']}/{cluster['workers']}"
    note = "takes no messages" * cluster["deaf"]
    return [f"{cluster['host']}:{cluster['pid']}", cluster["queue"], busy, duration(cluster["up_seconds"]), note]
