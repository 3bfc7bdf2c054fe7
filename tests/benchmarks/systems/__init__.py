"""The systems under test, each set up as well as we know how."""

from abc import ABC, abstractmethod
from pkgutil import resolve_name
from typing import NamedTuple


class System(ABC):
    """Making one installs its tables in the trial's database. A job is `recording.body`'s arguments."""

    processes_per_worker = 1  # how many will come to the barrier

    def __init__(self, limit):
        self.limit = limit

    def worker_command(self):
        """What follows `python -m`, for a worker that could fill the limit alone."""
        return [type(self).__module__, str(self.limit)]

    @abstractmethod
    def enqueue_each(self, jobs):
        """With one call and one commit for each job."""

    @abstractmethod
    def enqueue_many(self, jobs):
        """In the fastest way that the system offers."""

    @abstractmethod
    def stored(self):
        """How many jobs the database holds."""


class Entry(NamedTuple):
    title: str
    distribution: str
    path: str

    @property
    def is_peer(self):
        return self.distribution != "django-leases"

    def load(self):
        # Late, so that a run needs only the systems that it names.
        return resolve_name(f"{__name__}.{self.path}")


SYSTEMS = {
    "leases": Entry("django_leases", "django-leases", "leases:Leases"),
    "stock": Entry("django_leases, stock", "django-leases", "leases:StockLeases"),
    "pgqueuer": Entry("PgQueuer", "pgqueuer", "pgqueuer:PgQueuer"),
    "procrastinate": Entry("Procrastinate", "procrastinate", "procrastinate:Procrastinate"),
    "dbos": Entry("DBOS", "dbos", "dbos:Dbos"),
    "django-q2": Entry("django-q2 + semaphore", "django-q2", "django_q2:DjangoQ2"),
}
