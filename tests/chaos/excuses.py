"""Which fault, if any, accounts for what happened to a run. It must have struck that process at that time."""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace

from tests.chaos.terms import LAPSE, STEP, TTL

# After a fault, a process needs this long to reconnect and renew.
RECOVERY = 0.75


def merged(faults, tail=0.0):
    """The periods that these faults cover, each fault lasting for `tail` longer."""
    periods = []
    for fault in sorted(faults, key=lambda fault: fault.began):
        if periods and fault.began <= periods[-1][1] + tail:
            periods[-1][1] = max(periods[-1][1], fault.ended)
        else:
            periods.append([fault.began, fault.ended])
    return periods


def outside(periods, began, ended):
    """How much of the time from `began` to `ended` lies in none of the periods."""
    return ended - began - sum(max(0, min(ended, end) - max(began, start)) for start, end in periods)


class Excuses:
    def __init__(self, record):
        self.faults = record.faults
        self.outages = self.having("outage")
        self.starts = defaultdict(list)
        for run in record.runs:
            self.starts[run.pid].append(run.started)

    def having(self, effect, run=None):
        return [fault for fault in self.faults if fault.effect == effect and (not run or fault.strikes(run))]

    def free_time(self, run, began, ended):
        """The part of this time in which the run's process could reach the database and take its locks."""
        # Any process may have been frozen with a lock, and keeps it for a third of the TTL.
        locks = [replace(fault, ended=min(fault.ended, fault.began + TTL / 3)) for fault in self.having("freeze")]
        periods = merged([*self.outages, *self.having("freeze", run), *locks], RECOVERY)
        return outside([(start, end + RECOVERY) for start, end in periods], began, ended)

    def may_hold(self, run, moment):
        """Whether the run's lease may not have been given back by then."""
        starts = self.starts[run.pid]
        later = bisect_right(starts, run.started)
        moved_on = starts[later] if later < len(starts) else math.inf
        return moment < moved_on and (moment <= run.last_seen or self.free_time(run, run.last_seen, moment) <= STEP)

    def freezes(self, run):
        """The freezes that stopped the renewal of its lease. A keeper renews for a worker that is frozen alone."""
        renews_itself = run.label.startswith("lease-") or run.outcome == "never started"
        return [fault for fault in self.having("freeze", run) if fault.pid is None or renews_itself]

    def cut_off(self, run):
        """The periods that were long enough to cost the run its lease, and came while it may have had it."""
        return [
            (began, ended)
            for began, ended in merged([*self.outages, *self.freezes(run)], RECOVERY)
            if ended - began >= LAPSE
            and (run.started <= ended or self.free_time(run, ended, run.started) <= STEP)
            and self.may_hold(run, began)
        ]

    def was_killed(self, run):
        # The database may finish a grant whose worker was killed just after it had sent the commit.
        after = STEP if run.outcome == "never started" else -math.inf
        return any(
            (run.started <= kill.ended or self.free_time(run, kill.ended, run.started) <= after)
            and self.may_hold(run, kill.began)
            for kill in self.having("kill", run)
        )

    def was_frozen(self, run):
        return any(
            run.started < fault.ended and self.may_hold(run, fault.began) for fault in self.having("freeze", run)
        )

    def may_have_crashed(self, run):
        return self.was_killed(run) or bool(self.cut_off(run))

    def may_be_stale(self, run, moment):
        """Whether it was frozen until its lease could lapse, and had had no time since to be stopped."""
        return any(
            began + LAPSE <= moment <= ended + STEP
            and any(began <= fault.ended and fault.began <= ended for fault in self.freezes(run))
            for began, ended in self.cut_off(run)
        )

    def started_on_thawing(self, run):
        """Whether it may have been frozen between its grant and its first line."""
        return any(fault.began < run.started <= fault.ended + 0.25 for fault in self.having("freeze", run))

    def explains(self, error):
        return any(
            fault.began <= error["time"] and error["began"] <= fault.ended + STEP and fault.pid in (None, error["pid"])
            for fault in [*self.outages, *self.having("disconnect")]
        )
