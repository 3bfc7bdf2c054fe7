"""django_leases alone, on other shapes and sizes of work than the comparison has."""

import argparse
import random
import resource
import statistics
import time
from contextlib import ExitStack
from itertools import chain

import psutil

from ..servers import Postgres, Redis
from .compare import describe
from .measures import jobs, work_off
from .pages import pages
from .recording import Record, folder, now, wait_for_runs
from .systems.leases import Leases, StockLeases
from .trial import analyze, query, trial, vacuum
from .workers import workers

LIMITS = {"LIMITS": {"site": 3, "provider:*": 3, "tenant:*": 1, "rate": "200/s"}}


def tasks():
    from .project import tasks

    return tasks


def hand_offs(system, calls, count=1000, before=lambda: None):
    """The rate of the first `count` no-op actions. The rest stay in line."""
    tasks().scoped.enqueue_many({"number": n, "seconds": 0, "scopes": scopes} for n, scopes in enumerate(calls))
    before()
    analyze()
    with workers(system):
        wait_for_runs(count)
    record = Record.read()
    record.check({run.number for run in record.runs}, system.limit)
    return f"{record.rate():,.0f} a second"


def one_line(waiters, finished=0):
    system = Leases(3, LEASES=LIMITS)
    if finished:
        from django_leases.models import Action

        system.enqueue_many(jobs(range(finished)))
        Action.objects.update(state="succeeded", admit_at=None)
        vacuum()
    return hand_offs(system, (["site"] for _ in range(waiters)), min(waiters, 30_000))


def tenants(count, each):
    calls = ([f"tenant:{n % count}", f"provider:{n % count % 4}", "site"] for n in range(count * each))
    return hand_offs(Leases(3, LEASES=LIMITS), calls, min(count * each, 10_000))


def blocked(lines):
    system = Leases(3, LEASES=LIMITS)
    from django_leases import pause

    pause("provider:down")
    stuck = ([f"tenant:{n}", "provider:down", "site"] for n in range(lines))
    return hand_offs(system, chain(stuck, [["provider:up", "site"]] * 10_000), 10_000)


def busy(limit, count, seconds, system_class=Leases, **settings):
    system = system_class(limit, **settings)
    lengths = random.Random(1)
    system.enqueue_many(
        {"number": n, "seconds": seconds or min(1, lengths.lognormvariate(-3.5, 1.2))} for n in range(count)
    )
    with workers(system, count=1 if limit > 20 else 2):
        wait_for_runs(count)
    record = Record.read()
    record.check(range(count), limit)
    # While the backlog lasted: after the last start, slots have nothing to do.
    first, last = record.starts[limit - 1], record.starts[-1]
    worked = sum(max(0, min(run.end, last) - max(run.start, first)) for run in record.runs)
    return f"{worked / limit / (last - first):.1%} busy, gap {record.gap(limit) * 1000:.1f} ms"


def stock():
    return f"{work_off(StockLeases(3), 5000, 0).rate():,.0f} a second"


def redis():
    with Redis() as server:
        return busy(3, 300, 0.05, StockLeases, q_cluster={"orm": None, "redis": server.url})


def rate(count=2000):
    system = Leases(3, LEASES=LIMITS)
    tasks().scoped.enqueue_many({"number": n, "seconds": 0, "scopes": ["rate"]} for n in range(count))
    with workers(system):
        wait_for_runs(count)
    starts = Record.read().starts
    windows = [later - start for start, later in zip(starts, starts[200:], strict=False)]
    return f"{200 / statistics.mean(windows):.0f} a second; 201 starts take {min(windows):.3f} s or more"


def leases(count=1000):
    Leases(3)
    from django_leases import lease

    start = now()
    for _ in range(count):
        with lease("site"):
            pass
    return f"{(now() - start) / count * 1000:.1f} ms"


def routines(count, every=60):
    system = Leases(3)
    from django_leases import register_routine

    with workers(system):
        start = now()
        for n in range(count):
            register_routine(f"sync:{n}", tasks().tick, every=every)
        registered = now() - start
        time.sleep(every / 2)
    late = sorted(run.end - run.start for run in Record.read().runs if run.start > start + registered)
    return (
        f"{registered / count * 1000:.1f} ms to register one; ticks start "
        f"{statistics.median(late) * 1000:.0f} ms late, at worst {late[-1] * 1000:.0f} ms"
    )


def idle(seconds=30):
    with workers(Leases(8, COUNT_QUERIES=True), count=1):
        time.sleep(3)
        before = (folder() / "queries").stat().st_size
        time.sleep(seconds)
        return f"{((folder() / 'queries').stat().st_size - before) / seconds:.1f} queries a second"


def connections(size):
    system = Leases(size)
    system.enqueue_many(jobs(range(size * 20), 0.2))
    with workers(system, count=1):
        wait_for_runs(size * 15)
        # Less this process's own, and the one that asks.
        return f"{query('SELECT count(*) - 2 FROM pg_stat_activity WHERE datname = current_database()')} connections"


def memory(waiters):
    system = Leases(3)
    system.enqueue_many(jobs(range(waiters)))
    enqueuer = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with workers(system, count=1) as [cluster]:
        wait_for_runs(10_000)
        worker = max(psutil.Process.memory_info(child).rss for child in cluster.children(recursive=True)) / 2**20
    return f"enqueue_many {enqueuer:.0f} MB, largest worker {worker:.0f} MB"


CASES = {
    "no-ops, 1,000 waiters": (one_line, 1000),
    "no-ops, a million waiters and a million finished": (one_line, 10**6, 10**6),
    "no-ops, 100 tenants over three scopes, 1,000 waiters": (tenants, 100, 10),
    "no-ops, 50,000 tenants over three scopes, 100,000 waiters": (tenants, 50_000, 2),
    "no-ops, all but one of 50,001 lines blocked": (blocked, 50_000),
    "no-ops, stock ORM broker and settings": (stock,),
    "slots, uneven lengths (1 ms to 1 s), limit 7": (busy, 7, 900, None),
    "slots, 20 ms, limit 1": (busy, 1, 300, 0.02),
    "slots, 200 ms, limit 50": (busy, 50, 2000, 0.2),
    "slots, 1.3 s (longer than a turn), limit 5": (busy, 5, 40, 1.3),
    "slots, 50 ms, limit 3, stock ORM broker": (busy, 3, 300, 0.05, StockLeases),
    "slots, 50 ms, limit 3, Redis broker": (redis,),
    "a rate of 200/s": (rate,),
    "lease(), taken and released": (leases,),
    "10,000 routines, each every 60 s": (routines, 10_000),
    "an idle cluster": (idle,),
    "a busy cluster of 4 workers": (connections, 4),
    "a busy cluster of 16 workers": (connections, 16),
    "memory, 100,000 waiters": (memory, 10**5),
    "memory, a million waiters": (memory, 10**6),
    "pages, a million actions and 100,000 scopes": (pages, 10**6, 10**5),
    "pages, a million actions in ten lines": (pages, 10**6, 10),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.wide", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose titles hold one of these")
    parser.add_argument("--url", help="postgres://..., mysql://... or sqlite:// (default: a throwaway PostgreSQL)")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.url or stack.enter_context(Postgres()).url
        print("; ".join(f"{name}: {value}" for name, value in describe(url, ["leases"]).items()))
        for title, case in CASES.items():
            if not options.only or any(part in title for part in options.only):
                print(f"| {title} | {trial(url, *case)} |", flush=True)


if __name__ == "__main__":
    main()
