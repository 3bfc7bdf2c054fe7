"""The keeper's slow work: registering and healing routines, pruning, and sampling for the chart."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from django_leases import conf, db
from django_leases.cluster.board import Board
from django_leases.models import Cluster, Sample, Scope
from django_leases.protocol import claim, healing, prune, registration
from django_leases.status import scopes

SAMPLE = 15
# Autovacuum comes once a minute, which is too seldom for lines that are served this many times in a few seconds.
VACUUM_AFTER = 1000


class Chores:
    def __init__(self, board: Board) -> None:
        self.board, self._vacuumed = board, 0
        settings = conf.settings()
        # Each chore, and how often it is due. One that returns True has more to do at once.
        self.every: dict[Callable[[], object], float] = {
            healing.heal: 5,
            partial(register, board): 30,
            sample: SAMPLE,
            self._vacuum: 3,
            prune.flag_stranded: min(60, max(1, settings.stranded_after / 2)),
            prune.prune: min(300, max(1, min(settings.keep_finished, settings.keep_failed) / 2)),
            prune.audit: min(120, max(2, settings.backoff_cap)),
        }
        self.due = dict.fromkeys(self.every, time.monotonic() + 1)

    def run(self) -> float:
        """Does the chore that is most due, and returns how long until the next."""
        if not self.board.header.registered:
            register(self.board)
            _list_scopes(conf.settings().limits)
            claim.wake_after_commit(["*"])  # the limits in the settings may have changed
            self.board.header.registered = True
        chore = min(self.due, key=self.due.__getitem__)
        if self.due[chore] <= time.monotonic():
            self.due[chore] = time.monotonic() + self.every[chore]
            if chore() is True:
                self.due[chore] = time.monotonic() + 0.05
        return max(0, min(self.due.values()) - time.monotonic())

    def _vacuum(self) -> None:
        served = sum(seat.served for seat in self.board.seats)
        if served - self._vacuumed >= VACUUM_AFTER:
            self._vacuumed = served
            prune.vacuum_lines()


def register(board: Board) -> None:
    """Of the live clusters, the one that started last has the word. An unchanged declaration writes nothing."""
    started = registration.process_start()
    others = Cluster.objects.exclude(pk=board.sentinel.id)
    if not others.filter(started_at__gt=started + 5, expires_at__gt=db.now()).exists():
        registration.reconcile(since=started)


def sample() -> None:
    """Records what is held and waiting, once in each period for all clusters. Idle periods have no row."""
    if not (at := scopes.unsampled_period(SAMPLE)):
        return
    now = db.now()
    census = scopes.Census.take(most_lines=5000)
    busy = [scope for scope in census.scopes(now, most=50) if scope["held"] or scope["waiting"]]
    points = {scope["name"]: [scope["held"], scope["limit"], scope["waiting"]] for scope in busy[:12]}
    row = Sample(at=at, running=scopes.count("running"), waiting=census.waiting, scopes=points)
    Sample.objects.bulk_create([row], ignore_conflicts=True)
    _list_scopes(scope["name"] for scope in busy)


def _list_scopes(names: Iterable[str]) -> None:
    """Gives these scopes a row, so that the admin lists them."""
    wanted = set(names)
    missing = wanted - set(Scope.objects.filter(name__in=wanted).values_list("name", flat=True))
    Scope.objects.bulk_create([Scope(name=name) for name in sorted(missing)], ignore_conflicts=True)
