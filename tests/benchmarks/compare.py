"""Run django_leases beside its peers, on one database server, and print the figures."""

import argparse
import json
import os
import platform
import statistics
import sys
import traceback
from contextlib import ExitStack
from importlib.metadata import version
from itertools import product
from pathlib import Path

from ..servers import Postgres
from . import report
from .measures import FIGURES, MEASURES
from .recording import Violation
from .systems import SYSTEMS
from .trial import query, trial

STOCK_BUSY = 0.9


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many (default: 3)")
    parser.add_argument(
        "--url",
        help="a server on which to create and drop databases (default: a throwaway PostgreSQL); "
        "leases and stock also take mysql://... and sqlite://",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every run's figures")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write a chart")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    peers = any(SYSTEMS[system].is_peer for system in options.systems)
    if peers and options.url and not options.url.startswith("postgres"):
        parser.error("the peers need PostgreSQL: add --systems leases stock")
    return options


def describe(url, systems):
    distributions = sorted({"django", *(SYSTEMS[system].distribution for system in systems)})
    return {
        "machine": f"{os.process_cpu_count()} cores, {platform.machine()}, {platform.system()}",
        "database": "SQLite" if url.startswith("sqlite") else query("SELECT version()", url).split(" on ")[0],
        "python": platform.python_version(),
    } | {name: version(name) for name in distributions}


def measure_once(measure, system):
    return MEASURES[measure](SYSTEMS[system].load())


def collect(url, options):
    """Return each figure's values by system, and what went wrong."""
    runs, failures = {name: {} for name in FIGURES}, []
    # The systems take turns, so that a change in the machine's load falls on all of them.
    for _, measure, system in product(range(options.runs), options.measures, options.systems):
        try:
            figures = trial(url, measure_once, measure, system)
        except Violation as violation:
            traceback.print_exception(violation, limit=0, chain=False)
            failures.append(f"{SYSTEMS[system].title}, {measure}: {violation}")
            continue
        for name, value in figures.items():
            runs[name].setdefault(system, []).append(value)
            print(f"{system}: {FIGURES[name].title}: {value:{FIGURES[name].format}}", file=sys.stderr)
        if (system, measure) == ("stock", "backlog") and (
            figures["backlog_peak"] != 10 or figures["backlog_busy"] < STOCK_BUSY
        ):
            failures.append(f"stock settings must fill all 10 slots, {STOCK_BUSY:.0%} of the time: {figures}")
    return {name: values for name, values in runs.items() if values}, failures


def main():
    options = parse_options()
    with ExitStack() as stack:
        url = options.url or stack.enter_context(Postgres()).url
        setting = describe(url, options.systems)
        runs, failures = collect(url, options)
    medians = {
        name: {system: statistics.median(values) for system, values in by_system.items()}
        for name, by_system in runs.items()
    }
    print(report.table(medians, options.systems), end="\n\n")
    print(f"Medians of {options.runs}. A ratio above 1 means that django_leases is ahead.")
    print("; ".join(f"{name}: {value}" for name, value in setting.items()))
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "No job lost, doubled or over its limit.")
    if options.json:
        results = {"setting": setting, "medians": medians, "runs": runs, "failures": failures}
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.svg:
        options.svg.write_text(report.chart(medians))
    return 1 if failures else 0
