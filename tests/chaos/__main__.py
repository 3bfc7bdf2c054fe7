"""Runs real clusters under seeded faults, and exits with 1 if an invariant was broken."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import django

from tests.chaos.faults import DECK
from tests.chaos.judge import Judge
from tests.chaos.record import Record
from tests.chaos.terms import METERED, RATE, SLOTS, TTL, WINDOW
from tests.harness.journal import DIRECTORY_VARIABLE
from tests.servers import MariaDB, Postgres, Redis

DATABASES = {"postgres": Postgres, "mariadb": MariaDB, "sqlite": None}
BROKERS = {
    "orm": "django_q.brokers.orm.ORM",
    "notify": "django_leases.broker.NotifyBroker",
    "redis": "django_q.brokers.redis_broker.Redis",
}
# What a broken fence leads to.
UNFENCED = ["stale result accepted", "rerun without a cause"]


def at_least(least):
    def count(text):
        if (number := int(text.replace(",", ""))) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return number

    return count


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, help="fixes the actions and the faults, but not their timing (default: a new one)")
    add("--actions", type=at_least(1), default=100_000, help="default: %(default)s")
    add("--faults", type=at_least(0), default=200, help="default: %(default)s")
    add("--database", type=str.lower, choices=DATABASES, default="postgres", help="default: %(default)s")
    add("--broker", type=str.lower, choices=BROKERS, default="orm", help="default: %(default)s")
    add("--only", action="append", choices=DECK, default=[], metavar="FAULT", help="one of: %(choices)s; may repeat")
    add("--break-fence", action="store_true", help="let late holders write their results, which the judge must see")
    add("--keep", action="store_true", help="keep the journal and the logs even if all is well")
    add("--short", action="store_true", help="a small run that must pass, then one with the fence broken that must not")
    options = parser.parse_args()
    options.has = ["server"] * (options.database != "sqlite") + ["redis"] * (options.broker == "redis")
    for kind in options.only:
        if (need := DECK[kind][1]) not in [None, *options.has]:
            parser.error(f"{kind!r} needs {'--broker redis' if need == 'redis' else 'a database server'}")
    return options


def set_up(options, directory, database, redis):
    """Gives this process the settings that it will hand to all the others."""
    limits = {scope: slots for scope, slots in SLOTS.items() if ":" not in scope}
    limits |= {"provider:*": SLOTS["provider:a"], "tenant:*": SLOTS["tenant:0"], METERED: f"{RATE}/{WINDOW}s"}
    broker = {"orm": {"orm": "default"}, "notify": {"orm": "default", "broker_class": BROKERS["notify"]}}
    settings = {
        "INSTALLED_APPS": ["django_q", "django_leases"],
        "Q_CLUSTER": {"timeout": 600, "retry": 660} | ({"redis": redis.url} if redis else broker[options.broker]),
        "LEASES": {"LIMITS": limits, "LEASE_TTL": TTL, "BACKOFF_BASE": 0.1},
    }
    os.environ["DATABASE_URL"] = database.url if database else f"sqlite:///{directory}/db.sqlite3"
    os.environ |= {"DJANGO_SETTINGS_MODULE": "tests.harness.settings", "HARNESS_SETTINGS": json.dumps(settings)}
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    django.setup()


def summarize(judge, journal):
    record = judge.record

    def tally(counts):
        return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())) or "none"

    labels = Counter(label.partition("-")[0] for label in judge.runs)
    spoiled = sum(note["count"] for note in journal.notes("spoiled"))
    slowdowns = [note["slowdown"] for note in journal.notes("probe")]
    lines = {
        "actions": tally(Counter(batch.fate for batch in record.batches for _ in batch.kinds)),
        "beside them": f"{labels['tick']:,} ticks, {labels['lease']:,} lease() blocks",
        "faults": f"{len(record.faults)}: {tally(Counter(fault.kind for fault in record.faults))}",
        "messages": f"{spoiled:,} lost or doubled",
        "reruns": tally({f"after a {cause}": count for cause, count in judge.reruns.items()}),
        "excused overlaps": f"{len(judge.excused)} by frozen holders",
        "longest stall": f"{judge.longest_stall:.1f} s outside outages, with a TTL of {TTL} s",
        "processor": f"computing took {mean(slowdowns):.1f} times its CPU time, and {max(slowdowns):.0f} at worst",
        "violations": tally(Counter(violation.kind for violation in judge.violations)),
    }
    for name, text in lines.items():
        print(f"{name:<17} {text}")
    seen = Counter()
    for kind, text in judge.violations:
        seen[kind] += 1
        if seen[kind] <= 5:
            print(f"  {kind}: {text}")


def run_once(options):
    directory, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    print(f"Seed {options.seed}, {options.database}, {options.broker} broker. Logs: {directory}", flush=True)
    with ExitStack() as stack:
        database = (server := DATABASES[options.database]) and stack.enter_context(server())
        redis = stack.enter_context(Redis()) if options.broker == "redis" else None
        if database:
            stack.callback(shutil.copy, database.log, directory / "database.txt")
        set_up(options, directory, database, redis)
        from tests.chaos import run  # it needs the models

        journal = run.perform(options, directory, database, redis, BROKERS[options.broker])
    judge = Judge(Record.read(journal))
    summarize(judge, journal)
    print(f"{'time':<17} {time.monotonic() - began:.0f} s")
    if not (judge.violations or options.keep):
        shutil.rmtree(directory)
    return int(bool(judge.violations))


def run_short(options):
    """Each run has a process of its own, since Django is set up once."""
    command = [sys.executable, "-m", "tests.chaos", f"--seed={options.seed}"]
    command += [f"--database={options.database}", f"--broker={options.broker}"]
    if subprocess.call([*command, "--actions=2000", "--faults=20"]):
        return 1
    print("\nAgain, with the fence broken.", flush=True)
    broken = ["--actions=1000", "--faults=10", "--only=freeze cluster", "--break-fence"]
    output = subprocess.run([*command, *broken], stdout=subprocess.PIPE, text=True).stdout
    print(output, end="")
    if not any(f"  {kind}: " in output for kind in UNFENCED):
        print("The judge did not see that the fence was broken.")
        return 1
    shutil.rmtree(output.splitlines()[0].partition("Logs: ")[2])
    print("The judge saw it, as it must.")
    return 0


def main():
    options = parse()
    options.seed = random.randrange(10**6) if options.seed is None else options.seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    return run_short(options) if options.short else run_once(options)


if __name__ == "__main__":
    sys.exit(main())
