"""Holds a record to the invariants."""

import math
from collections import Counter, defaultdict, deque
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.excuses import Excuses, merged, outside
from tests.chaos.terms import METERED, POLICIES, RATE, ROUTINES, SLOTS, STEP, TTL, WINDOW
from tests.harness.journal import Run

FAILURES = {"Failure", "ActionTimeout"}
FINISHED = {"succeeded", "failed", "cancelled"}


class Violation(NamedTuple):
    kind: str
    text: str


def shown(*runs):
    return ", ".join(
        f"{run.label} (pid {run.pid}, token {run.token}, {run.started:.3f} to {run.last_seen:.3f}, {run.outcome})"
        for run in runs
    )


class Judge:
    def __init__(self, record):
        self.record, self.excuses = record, Excuses(record)
        self.violations = [Violation(*remark) for remark in record.remarks]
        self.reruns = Counter()  # by cause
        self.excused = set()  # the tokens of frozen holders that went beyond a limit
        self.longest_stall = 0.0
        self.runs = defaultdict(list)
        for run in sorted(record.runs, key=lambda run: run.token):
            self.runs[run.label].append(run)
        self.check_actions()
        self.check_callers()
        self.check_tokens()
        self.check_slots()
        self.check_rate()
        self.check_ticks()
        self.check_stalls()

    def report(self, kind, text):
        self.violations.append(Violation(kind, text))

    def check_actions(self):
        outcomes = self.record.outcomes
        for batch in self.record.batches:
            present = [label for label in batch.kinds if label in outcomes or label in self.runs]
            if batch.fate == "rolled back":
                for label in present:
                    self.report("rolled back but kept", label)
            elif batch.fate == "committed" or present:  # a batch in doubt is there whole, or not at all
                for label, kind in batch.kinds.items():
                    self.check_action(label, POLICIES[kind])
        for label in outcomes.keys() | self.runs.keys():
            if label.startswith("tick-") and (label in self.runs or outcomes[label].crashes):
                self.check_action(label, POLICIES["tick"])

    def check_action(self, label, policy):
        runs, outcome = self.runs.get(label, []), self.record.outcomes.get(label)
        self.check_reruns(runs, policy)
        if not outcome:
            return self.report("lost", f"{label} has no row")
        for crash in outcome.crashes:
            self.check_crash(label, crash)
        if outcome.state == "succeeded":
            if not any(run.token == outcome.token and run.outcome == "returned" for run in runs):
                self.report("lost", f"{label} succeeded with a result that no run returned: {shown(*runs)}")
            elif outcome.token != runs[-1].token or len(outcome.crashes) > policy.max_crashes:
                self.report("stale result accepted", f"token {outcome.token} of {shown(*runs)}")
        elif outcome.state == "failed":
            failures = sum(self.has_failed(run, policy) for run in runs)
            if failures <= policy.retries and len(outcome.crashes) <= policy.max_crashes:
                self.report("lost", f"{label} failed with attempts left: {shown(*runs)}")
        elif not label.startswith("tick-"):  # routines go on, and may drop a tick
            self.report("lost" if outcome.state in FINISHED else "not drained", f"{label} is {outcome.state}")
        return None

    def has_failed(self, run, policy):
        if run.outcome is None and policy.timeout:  # a worker that cannot stop at its timeout is killed
            return self.excuses.was_killed(run) or self.excuses.was_frozen(run)
        return run.outcome in FAILURES

    def check_reruns(self, runs, policy):
        failures = crashes = 0
        for earlier, later in pairwise(runs):
            if earlier.outcome == "Defer":
                cause = "Defer"
            elif self.has_failed(earlier, policy) and self.excuses.may_have_crashed(earlier):
                cause = "fault"  # it may have spent a retry or a crash
            elif self.has_failed(earlier, policy):
                cause, failures = "retry", failures + 1
            elif self.excuses.may_have_crashed(earlier):
                cause, crashes = "fault", crashes + 1
            else:
                cause = None
            if cause and failures <= policy.retries and crashes <= policy.max_crashes:
                self.reruns[cause] += 1
            else:
                self.report("rerun without a cause", shown(earlier, later))
            if later.started < earlier.last_seen and not self.excuses.may_be_stale(earlier, earlier.last_seen):
                self.report("ran twice at once", shown(earlier, later))

    def check_crash(self, label, crash):
        """Blaming a worker spends one of the action's lives, even if its body never started."""
        at, group = crash.granted, self.record.groups.get(crash.pid)
        unseen = Run(label=label, pid=crash.pid, group=group, token=None, details={}, started=at, last_seen=at)
        unseen.outcome = "never started"
        own = (run for run in self.runs.get(label, []) if run.pid == crash.pid and at - 0.01 <= run.started)
        run = next((run for run in own if run.started <= crash.noticed), unseen)
        if not self.excuses.may_have_crashed(run):
            self.report("lease lost without a cause", f"{shown(run)}, noticed at {crash.noticed:.3f}")

    def check_callers(self):
        for label, is_lost in self.record.lost.items():
            if is_lost and not self.excuses.cut_off(self.runs[label][0]):
                self.report("lease lost without a cause", shown(*self.runs[label]))
        for error in self.record.errors:
            if not self.excuses.explains(error):
                self.report("error without a cause", f"{error['what']} in pid {error['pid']} at {error['time']:.3f}")

    def check_tokens(self):
        for first, second in pairwise(sorted(self.record.runs, key=lambda run: run.token)):
            if first.token == second.token:
                self.report("token used twice", shown(first, second))

    def was_accepted(self, run):
        outcome = self.record.outcomes.get(run.label)
        return outcome.token == run.token if outcome else self.record.lost.get(run.label) is False

    def check_slots(self):
        alone = {f"routine:{name}": 1 for name, beat in ROUTINES.items() if not beat.overlap}
        holders = defaultdict(list)
        for run in self.record.runs:
            for scope, amount in (run.details["needs"] | {f"routine:{run.details.get('routine')}": 1}).items():
                if scope not in SLOTS and scope not in alone:
                    continue
                holders[scope] = [pair for pair in holders[scope] if pair[0].last_seen > run.started]
                holders[scope].append((run, amount))
                if len(holders[scope]) > 1:
                    self.check_holders(scope, (SLOTS | alone)[scope], holders[scope], run.started)

    def check_holders(self, scope, declared, holders, moment):
        # The last of them to be granted was granted beside all the others.
        newest = max((run for run, _ in holders), key=lambda run: run.token)
        held = sum(amount for _, amount in holders)
        if held <= (limit := self.limit_for(newest, scope, declared, held)):
            return
        frozen = [pair for pair in holders if pair[0] is not newest and self.excuses.may_be_stale(pair[0], moment)]
        stale = [(run, amount) for run, amount in frozen if not self.was_accepted(run)]
        if held - sum(amount for _, amount in stale) <= limit:
            self.excused |= {run.token for run, _ in stale}
        else:
            kind = "stale result accepted" if held - sum(amount for _, amount in frozen) <= limit else "limit exceeded"
            self.report(kind, f"{scope} at {held}/{limit}: {shown(*(run for run, _ in holders))}")

    def limit_for(self, run, scope, declared, enough):
        """The highest limit that may have stood when the run was granted. It looks no further than `enough`."""
        changes = [fault for fault in self.record.faults if fault.scope == scope and fault.began <= run.started]
        limit = 0
        for change in reversed(changes):
            limit = max(limit, change.slots)
            if limit >= enough or self.excuses.free_time(run, change.ended, run.started) > STEP:
                return limit
        return max(limit, declared)

    def check_rate(self):
        window = deque()
        for run in (run for run in self.record.runs if METERED in run.details["needs"]):
            window.append(run)
            while window[0].started <= run.started - WINDOW:
                window.popleft()
            if (used := sum(other.details["needs"][METERED] for other in window)) <= RATE:
                continue
            late = [other for other in window if self.excuses.started_on_thawing(other)]
            if used - sum(other.details["needs"][METERED] for other in late) <= RATE:
                self.excused |= {other.token for other in late}
            else:
                self.report("rate exceeded", f"{used}/{RATE} from {shown(window[0])} to {shown(run)}")

    def check_ticks(self):
        firsts = [runs[0] for label, runs in self.runs.items() if label.startswith("tick-")]
        for name, beat in ROUTINES.items():
            ticks = sorted(
                (run for run in firsts if run.details["routine"] == name), key=lambda run: run.details["due"]
            )
            for earlier, later in pairwise(ticks):
                gap = later.details["due"] - earlier.details["due"]
                if gap < beat.every - 0.01:
                    self.report("tick doubled", f"{name}: {shown(earlier, later)}")
                elif gap > beat.every + 0.01 and beat.missed == "all":
                    self.report("tick lost", f"{name}: between {shown(earlier, later)}")
            for run in ticks:
                if self.record.epoch + run.started < run.details["due"] - 0.05:
                    self.report("tick early", f"{name}: {shown(run)}")
            if max((run.started for run in ticks), default=-math.inf) < self.record.calm:
                self.report("routine stopped", f"{name} has not ticked since the last fault")

    def check_stalls(self):
        """One cluster is always spared and a tick is due each second, so only an outage may stop all work."""
        starts = [run.started for run in self.record.runs if not run.label.startswith("lease-")]
        outages = merged(self.excuses.outages)
        for began, ended in pairwise([*starts, self.record.closed]):
            if ended - began > min(self.longest_stall, TTL):
                stall = outside(outages, began, ended)
                self.longest_stall = max(self.longest_stall, stall)
                if stall > TTL:
                    self.report("stall", f"no action started from {began:.3f} to {ended:.3f}")
