"""What is measured. Each measure runs in a trial, takes a system's class and returns figures."""

import random
import statistics
import time
from typing import NamedTuple

from .recording import Record, Violation, now, wait_for_runs
from .trial import analyze
from .workers import workers


class Figure(NamedTuple):
    title: str
    format: str
    best: object = None  # max or min; None where there is nothing to win


FIGURES = {
    "noop_rate": Figure("no-op jobs a second, limit 3", ",.0f", max),
    "short_gap": Figure("median gap in ms, 200 x 50 ms, limit 3", ".2f", min),
    "short_busy": Figure("slots busy, 200 x 50 ms, limit 3", ".1%", max),
    "backlog_busy": Figure("slots busy, 791 x 200 ms, limit 10", ".1%", max),
    "backlog_peak": Figure("most at once, 791 x 200 ms, limit 10", "g"),
    "idle_start": Figure("idle, enqueue to start in ms", ".1f", min),
    "enqueue_single": Figure("enqueues a second, one by one", ",.0f", max),
    "enqueue_bulk": Figure("enqueues a second, in bulk", ",.0f", max),
}


def jobs(numbers, seconds=0):
    return ({"number": number, "seconds": seconds} for number in numbers)


def work_off(system, count, seconds):
    """Enqueue a backlog, let the workers loose on it, and return the checked record."""
    system.enqueue_many(jobs(range(count), seconds))
    analyze()
    with workers(system):
        wait_for_runs(count)
    record = Record.read()
    record.check(range(count), system.limit)
    return record


def noop(system_class):
    return {"noop_rate": work_off(system_class(limit=3), 1000, 0).rate()}


def short(system_class):
    record = work_off(system_class(limit=3), 200, 0.05)
    return {"short_gap": record.gap(3) * 1000, "short_busy": record.busy(3)}


def backlog(system_class):
    record = work_off(system_class(limit=10), 791, 0.2)
    return {"backlog_busy": record.busy(10), "backlog_peak": record.peak()}


def idle(system_class, warm_up=30, samples=40):
    system = system_class(limit=3)
    enqueued_at = {}
    with workers(system):
        system.enqueue_each(jobs(range(warm_up)))
        wait_for_runs(warm_up)
        for number in range(warm_up, warm_up + samples):
            time.sleep(random.uniform(0.1, 0.3))  # any phase of any poll, the slowest being 0.2 s
            enqueued_at[number] = now()
            system.enqueue_each(jobs([number]))
            wait_for_runs(number + 1)
    record = Record.read()
    record.check(range(warm_up + samples), system.limit)
    delays = (run.start - enqueued_at[run.number] for run in record.runs if run.number >= warm_up)
    return {"idle_start": statistics.median(delays) * 1000}


def enqueue(system_class, warm_up=50, single=1000, bulk=10_000):
    """From one process, with no worker running."""
    system = system_class(limit=3)

    def rate(method, count):
        method(jobs(range(warm_up)))
        before, start = system.stored(), now()
        method(jobs(range(count)))
        elapsed = now() - start
        if (stored := system.stored() - before) != count:
            raise Violation(f"stored {stored} of {count} jobs")
        return count / elapsed

    return {
        "enqueue_single": rate(system.enqueue_each, single),
        "enqueue_bulk": rate(system.enqueue_many, bulk),
    }


MEASURES = {measure.__name__: measure for measure in (noop, short, backlog, idle, enqueue)}
