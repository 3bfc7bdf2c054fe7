"""What the demo prints."""

import shutil
import sys
import time
from collections.abc import Mapping
from typing import Any

from testproject.providers import TOKENS, WINDOW, Provider

PLAIN_EVERY = 2.0


class Progress:
    """Redraws itself on a terminal. Anywhere else it adds a line now and then."""

    def __init__(self, total: int) -> None:
        self.total, self.began = total, time.monotonic()
        self._height, self._next_line = 0, 0.0

    def show(self, done: int, status: Mapping[str, Any], *, is_last: bool = False) -> None:
        elapsed = time.monotonic() - self.began
        scopes = sorted(status["scopes"], key=lambda scope: scope["name"])
        if sys.stdout.isatty():
            head = f"{'summaries':15}{_bar(done, self.total)} {done}/{self.total} in {elapsed:.0f} s"
            self._redraw([head, *map(_gauge, scopes)])
        elif is_last or elapsed >= self._next_line:
            self._next_line = elapsed + PLAIN_EVERY
            slots = [
                f"{scope['name']} {scope['held']}/{scope['limit']}{' paused' * scope['paused']}"
                for scope in scopes
                if scope["name"].startswith("provider:")
            ]
            waiting = f"{status['actions']['waiting']} waiting"
            print(f"{elapsed:3.0f} s", f"{done}/{self.total} summaries", *slots, waiting, sep="   ", flush=True)

    def _redraw(self, lines: list[str]) -> None:
        # A line that wrapped or scrolled away would throw out the count of lines to go back up.
        columns, rows = shutil.get_terminal_size()
        lines = [line[: columns - 1] for line in lines[: rows - 1]]
        back = f"\r\x1b[{self._height}A\x1b[J" if self._height else ""
        print(back + "\n".join(lines), flush=True)
        self._height = len(lines)


def _gauge(scope: Mapping[str, Any]) -> str:
    if scope["limit"] or not scope["rate"]:
        used, most = scope["held"], scope["limit"]
        text = f"{used}/{most or '-'} slots, {scope['waiting']} waiting"
    else:
        used, most = scope["rate_used"], int(scope["rate"].partition("/")[0])
        text = f"{used} of {scope['rate']}"
    return f"{scope['name']:15}{_bar(used, most)} {text}{', paused' * scope['paused']}"


def _bar(part: int, whole: int | None, width: int = 24) -> str:
    filled = min(width, width * part // whole) if whole else 0
    return f"[{'#' * filled:.<{width}}]"


def report(providers: Mapping[str, Provider]) -> None:
    rows = {
        "Counted by the provider": list(providers),
        "requests": [p.requests for p in providers.values()],
        "peak concurrency": [f"{p.peak} of {p.concurrency}" for p in providers.values()],
        f"peak tokens in {WINDOW:g} s": [f"{p.peak_tokens:,} of {TOKENS:,}" for p in providers.values()],
        "refused as over a limit": [p.refusals for p in providers.values()],
        "rests (Retry-After)": [p.rests for p in providers.values()],
        "slot utilization, rests aside": [f"{p.utilization:.0%}" for p in providers.values()],
    }
    print()
    for label, cells in rows.items():
        print(f"{label:30}", *(f"{cell:>20}" for cell in cells))
