"""The last hour, minute by minute, as points in an SVG box of 59 by 100."""

from collections import Counter
from contextlib import suppress
from math import ceil
from statistics import fmean
from typing import Any

from django_leases import values
from django_leases.models import Sample

MINUTES = 60


def points(series: list[float], top: float) -> str:
    return " ".join(f"{minute},{100 - 100 * min(value / top, 1):.1f}" for minute, value in enumerate(series))


class Hour:
    """A minute with no sample was idle."""

    def __init__(self, now: float) -> None:
        self.start = now - MINUTES * 60
        self.waiting: list[list[int]] = [[] for _ in range(MINUTES)]
        self.shares: dict[str, list[float]] = {}  # the sum, for each minute, of the share of slots held
        self.pressure: Counter[str] = Counter()
        samples = Sample.objects.filter(at__gt=self.start, at__lte=now)
        for at, waiting, scopes in samples.values_list("at", "waiting", "scopes"):
            minute = min(MINUTES - 1, int((at - self.start) // 60))
            self.waiting[minute].append(waiting)
            with suppress(AttributeError, TypeError, ValueError):
                for name, (held, slots, waiters) in scopes.items():
                    if slots:
                        share = min(1, held / slots)
                        self.pressure[name] += held + waiters
                        self.shares.setdefault(name, [0] * MINUTES)[minute] += share

    def _utilization(self, scope: str) -> list[float]:
        return [total / (len(seen) or 1) for total, seen in zip(self.shares[scope], self.waiting, strict=True)]

    def sparkline(self, scope: str) -> str:
        return points(self._utilization(scope), 1) if scope in self.shares else ""

    def charts(self) -> dict[str, Any] | None:
        """The waiters, and the utilization of the three scopes that were most in demand."""
        if not any(self.waiting):
            return None
        names = [name for name, _ in self.pressure.most_common(3)]
        used = dict(sorted(((name, self._utilization(name)) for name in names), key=lambda line: -sum(line[1])))
        waiting = [fmean(seen or [0]) for seen in self.waiting]
        step = 2 * 10 ** max(0, len(str(int(max(waiting)))) - 2)
        top = max(1, ceil(max(waiting) / step)) * step
        return {
            "lines": [
                {"name": name, "points": points(used[name], 1), "mean": 100 * fmean(used[name])} for name in used
            ],
            "waiting": points(waiting, top),
            "top": top,
            "middle": top // 2,
            "peak": max(waiting),
            "minutes": [
                {
                    "at": values.to_datetime(self.start + 60 * (minute + 1)),
                    "waiting": round(waiting[minute]),
                    "used": ", ".join(f"{name} {series[minute]:.0%}" for name, series in used.items()),
                }
                for minute in range(MINUTES)
            ],
        }
