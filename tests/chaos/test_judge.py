"""The judge reports each kind of violation, and takes only an excuse that fits the process and the time."""

import random
from itertools import count

import pytest

from tests.chaos.faults import DECK, deal
from tests.chaos.judge import Judge
from tests.chaos.record import Batch, Crash, Fault, Outcome, Record
from tests.chaos.terms import METERED, RATE, ROUTINES, TTL, WINDOW
from tests.harness import Run

END = 60
HOST, WORKER, OTHER = 10, 11, 21  # a process is on the host of its tens
TENANT = {"tenant:0": 1}


class Story:
    """A minute in which the routines tick and all is well, to which a test adds."""

    def __init__(self):
        self.record = Record(closed=END, groups={WORKER: HOST, OTHER: 20})
        self.tokens = count(1)
        for name, beat in ROUTINES.items():
            for due in range(0, END, beat.every):
                self.tick(name, due)

    def run(self, label, started, ended, pid=WORKER, outcome="returned", needs=None, **details):
        details["needs"] = needs or {}
        times = {"started": started, "last_seen": ended, "outcome": outcome}
        run = Run(label=label, pid=pid, group=pid // 10 * 10, token=next(self.tokens), details=details, **times)
        self.record.runs.append(run)
        return run

    def tick(self, name, due, late=0.0):
        run = self.run(f"tick-{next(self.tokens)}", due + late, due + late + 0.1, pid=91, routine=name, due=due)
        self.record.outcomes[run.label] = Outcome("succeeded", run.token)

    def action(self, label, kind="plain", fate="committed", state="succeeded", kept=None, crashes=()):
        self.record.batches.append(Batch(fate, {label: kind}))
        if state:
            self.record.outcomes[label] = Outcome(state, kept and kept.token, list(crashes))

    def done(self, label, *args, **kwargs):
        self.action(label, kept=self.run(label, *args, **kwargs))

    def fault(self, effect, began, ended, **target):
        self.record.faults.append(Fault(kind=effect, effect=effect, began=began, ended=ended, **target))

    def forget(self, unwanted):
        self.record.runs = [run for run in self.record.runs if not unwanted(run)]

    def judge(self):
        self.record.runs.sort(key=lambda run: run.started)
        return Judge(self.record)

    def verdict(self):
        return {violation.kind for violation in self.judge().violations}


@pytest.fixture
def story():
    return Story()


def test_a_quiet_run_passes(story):
    story.done("a", 1, 2, needs=TENANT)
    story.done("b", 2, 3, needs=TENANT)
    story.action("c", fate="rolled back", state=None)
    story.action("d", fate="in doubt", state=None)
    assert story.verdict() == set()


@pytest.mark.parametrize(
    ("state", "violation"),
    [(None, "lost"), ("succeeded", "lost"), ("failed", "lost"), ("cancelled", "lost"), ("waiting", "not drained")],
)
def test_a_committed_action_must_run(story, state, violation):
    story.action("a", state=state)
    assert story.verdict() == {violation}


def test_a_batch_in_doubt_must_be_whole_or_absent(story):
    story.record.batches.append(Batch("in doubt", {"a": "plain", "b": "plain"}))
    story.record.outcomes["a"] = Outcome("succeeded", story.run("a", 1, 2).token)
    assert story.verdict() == {"lost"}


def test_a_rolled_back_action_must_not_run(story):
    story.action("a", fate="rolled back", state=None)
    story.run("a", 1, 2)
    assert story.verdict() == {"rolled back but kept"}


@pytest.mark.parametrize(
    ("effect", "began", "ended", "target", "is_cause"),
    [
        ("kill", 11, 11, {"group": HOST, "pid": WORKER}, True),
        ("kill", 11, 11, {"group": HOST}, True),
        ("kill", 11, 11, {"group": HOST, "pid": WORKER + 1}, False),
        ("kill", 11, 11, {"group": 20}, False),
        ("kill", 15, 15, {"group": HOST, "pid": WORKER}, False),
        ("freeze", 10.5, 10.5 + TTL, {"group": HOST}, True),
        ("freeze", 10.5, 11.5, {"group": HOST}, False),
        ("freeze", 10.5, 10.5 + TTL, {"group": HOST, "pid": WORKER}, False),
        ("freeze", 0, TTL, {"group": HOST}, False),
        ("outage", 10.5, 10.5 + TTL, {}, True),
        ("outage", 10.5, 11.5, {}, False),
        ("outage", 15, 15 + TTL, {}, False),
        ("disconnect", 10.5, 10.5 + TTL, {}, False),
    ],
)
def test_a_rerun_needs_a_fault_on_that_process_at_that_time(story, effect, began, ended, target, is_cause):
    story.run("a", 10, 11)
    story.done("a", 30, 31, pid=OTHER)
    story.fault(effect, began, ended, **target)
    assert story.verdict() == (set() if is_cause else {"rerun without a cause"})


def test_a_worker_may_be_killed_while_its_result_waits_for_a_frozen_lock_holder(story):
    story.run("a", 10, 11)
    story.fault("kill", 13, 13, group=HOST, pid=WORKER)
    story.done("a", 30, 31, pid=OTHER)
    assert story.verdict() == {"rerun without a cause"}
    story.fault("freeze", 11, 20, group=30)
    assert story.verdict() == set()


def test_a_kill_is_no_cause_once_the_worker_has_moved_on(story):
    story.run("a", 10, 11)
    story.done("b", 11.1, 11.2)
    story.fault("kill", 11.3, 11.3, group=HOST, pid=WORKER)
    story.done("a", 30, 31, pid=OTHER)
    assert story.verdict() == {"rerun without a cause"}


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [(["Failure", "Defer", "Defer", "Failure"], set()), (["Failure"] * 3, {"rerun without a cause"})],
)
def test_failures_spend_retries_and_deferrals_do_not(story, outcomes, verdict):
    for second, outcome in enumerate(outcomes):
        story.run("a", second, second + 0.5, outcome=outcome)
    story.action("a", "flaky", kept=story.run("a", 9, 10))
    assert story.verdict() == verdict


def test_an_action_must_not_fail_with_retries_left(story):
    story.run("a", 1, 2, outcome="Failure")
    story.action("a", "flaky", state="failed")
    assert story.verdict() == {"lost"}


def test_a_worker_frozen_past_a_timeout_spends_a_retry(story):
    story.run("a", 1, 1.1, outcome=None)
    story.run("a", 5, 5.3, pid=OTHER, outcome="ActionTimeout")
    story.action("a", "overdue", state="failed")
    assert story.verdict() == {"rerun without a cause", "lost"}
    story.fault("freeze", 1.1, 8, group=HOST, pid=WORKER)
    assert story.verdict() == set()


def test_at_most_once_allows_no_rerun_even_after_a_kill(story):
    story.run("a", 1, 2, outcome=None)
    story.fault("kill", 2, 2, group=HOST)
    story.action("a", "fragile", kept=story.run("a", 3, 4, pid=OTHER))
    assert story.verdict() == {"rerun without a cause"}


def test_a_crash_before_the_body_needs_a_fault_too(story):
    story.action("a", "fragile", state="failed", crashes=[Crash(WORKER, 5, 6)])
    assert story.verdict() == {"lease lost without a cause"}
    story.fault("kill", 5.01, 5.02, group=HOST)
    assert story.verdict() == set()


@pytest.mark.parametrize(("killed", "verdict"), [(4.99, set()), (2, {"lease lost without a cause"})])
def test_a_grant_may_commit_just_after_its_worker_was_killed(story, killed, verdict):
    story.action("a", "fragile", state="failed", crashes=[Crash(WORKER, 5, 6)])
    story.fault("kill", killed - 0.01, killed, pid=WORKER)
    assert story.verdict() == verdict


def test_an_action_must_not_run_beside_itself(story):
    story.run("a", 1, 3, outcome="Defer")
    story.done("a", 2, 4, pid=OTHER)
    assert story.verdict() == {"ran twice at once"}


def test_a_token_must_not_be_used_twice(story):
    story.run("lease-1", 1, 2).token = story.run("lease-2", 3, 4).token
    assert story.verdict() == {"token used twice"}


def test_amounts_count_against_a_limit(story):
    story.done("a", 1, 3, needs={"pool": 3})
    story.done("b", 2, 4, pid=OTHER, needs={"pool": 3})
    assert story.verdict() == {"limit exceeded"}


@pytest.mark.parametrize(("lowered", "verdict"), [(10.5, set()), (5, {"limit exceeded"})])
def test_the_limit_is_the_one_that_stood_at_the_grant(story, lowered, verdict):
    story.fault("limit", 1, 1, scope="tenant:0", slots=2)
    story.fault("limit", lowered, lowered, scope="tenant:0", slots=1)
    story.done("a", 9, 20, needs=TENANT)
    story.done("b", 10, 20, pid=OTHER, needs=TENANT)
    assert story.verdict() == verdict


def overtake_a_holder(story, at):
    stale = story.run("a", 1, 20, needs=TENANT)
    story.done("b", at, at + 1, pid=OTHER, needs=TENANT)
    return stale


@pytest.mark.parametrize(
    ("effect", "thawed", "at", "is_excused"),
    [("freeze", 20, 10, True), ("freeze", 20, 3, False), ("freeze", 10, 15, False), ("outage", 10, 10.5, False)],
)
def test_only_a_holder_frozen_past_its_lease_may_overlap(story, effect, thawed, at, is_excused):
    stale = overtake_a_holder(story, at)
    story.fault(effect, 2, thawed, group=HOST if effect == "freeze" else None)
    story.done("a", 30, 31, pid=OTHER, needs=TENANT)
    assert story.verdict() == (set() if is_excused else {"limit exceeded"})
    assert story.judge().excused == ({stale.token} if is_excused else set())


def test_an_overtaken_holders_result_must_be_refused(story):
    story.action("a", kept=overtake_a_holder(story, 10))
    story.fault("freeze", 2, 20, group=HOST)
    assert story.verdict() == {"stale result accepted"}


def test_a_late_result_must_not_replace_a_newer_one(story):
    story.action("a", kept=story.run("a", 1, 20))
    story.run("a", 10, 11, pid=OTHER)
    story.fault("freeze", 2, 20, group=HOST)
    assert story.verdict() == {"stale result accepted"}


@pytest.mark.parametrize(("is_told", "verdict"), [(True, set()), (False, {"stale result accepted"})])
def test_an_overtaken_caller_must_be_told(story, is_told, verdict):
    story.run("lease-1", 1, 20, needs=TENANT)
    story.record.lost["lease-1"] = is_told
    story.fault("freeze", 2, 20, group=HOST)
    story.done("b", 10, 11, pid=OTHER, needs=TENANT)
    assert story.verdict() == verdict


def test_a_caller_must_not_lose_its_lease_for_nothing(story):
    story.run("lease-1", 1, 2)
    story.record.lost["lease-1"] = True
    assert story.verdict() == {"lease lost without a cause"}


def test_a_database_error_needs_a_fault_of_the_database(story):
    story.record.errors.append({"what": "enqueue", "pid": WORKER, "began": 10, "time": 11})
    story.fault("disconnect", 2, 3)
    assert story.verdict() == {"error without a cause"}
    story.fault("disconnect", 10.5, 11)
    assert story.verdict() == set()


@pytest.mark.parametrize(("gap", "verdict"), [(WINDOW, set()), (WINDOW - 0.01, {"rate exceeded"})])
def test_no_window_may_exceed_the_rate(story, gap, verdict):
    story.done("a", 3, 3.1, needs={METERED: RATE})
    story.done("b", 3 + gap, 20, needs={METERED: 1})
    assert story.verdict() == verdict


@pytest.mark.parametrize(
    ("due", "late", "violation"), [(5, 0.5, "tick doubled"), (5.5, 0, "tick doubled"), (END, -0.5, "tick early")]
)
def test_a_tick_runs_once_and_not_before_its_time(story, due, late, violation):
    story.tick("crowded", due, late)
    assert story.verdict() == {violation}


def test_ticks_overlap_only_where_the_routine_allows(story):
    next(run for run in story.record.runs if run.details["routine"] == "steady").last_seen += 1
    assert story.verdict() == {"limit exceeded"}


@pytest.mark.parametrize(("name", "verdict"), [("complete", {"tick lost"}), ("steady", set())])
def test_a_routine_that_makes_up_for_missed_ticks_must_have_them_all(story, name, verdict):
    story.forget(lambda run: (run.details["routine"], run.details["due"]) == (name, 10))
    assert story.verdict() == verdict


def test_a_routine_must_outlast_the_faults(story):
    story.record.calm = 50
    story.forget(lambda run: run.details["routine"] == "steady" and run.started > 40)
    assert story.verdict() == {"routine stopped"}


@pytest.mark.parametrize(("effect", "is_stall"), [("freeze", True), ("outage", False)])
def test_only_an_outage_may_stop_all_work_for_longer_than_the_ttl(story, effect, is_stall):
    story.forget(lambda run: 10 < run.started < 11 + TTL)
    story.fault(effect, 10, 11 + TTL)
    assert ("stall" in story.verdict()) == is_stall


def test_what_the_run_itself_saw_counts(story):
    story.record.remarks.append(("slot leaked", "site"))
    assert story.verdict() == {"slot leaked"}


def test_a_seed_deals_the_same_faults_and_every_kind_comes_first():
    first, again = (deal(random.Random(1), 50, ["server", "redis"]) for _ in range(2))
    assert first == again
    assert sorted(first[: len(DECK)]) == sorted(DECK)


def test_sqlite_is_dealt_no_fault_that_needs_a_server():
    assert {DECK[kind][1] for kind in deal(random.Random(1), 50, [])} == {None}
