"""Process groups, each standing for one host: they can be frozen, thawed and killed whole."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from django.apps import apps
from django.db import connection

from tests.harness.waiting import PATIENCE, wait_until

ROOT = Path(__file__).parents[2]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def is_stopped(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return True


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))


@contextmanager
def no_file_lock_held():
    """SQLite cannot take its lock back from a frozen process, so hold it while freezing one."""
    if connection.vendor != "sqlite":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("BEGIN EXCLUSIVE")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


class Host:
    """A Python command, and all that it starts, in a process group of their own."""

    def __init__(self, arguments, env, log_path):
        self.log_path = log_path
        # The group's leader kills the group when its input closes, so nothing outlives a killed test run.
        self._lifeline = subprocess.Popen(
            ["sh", "-c", "trap '' TERM INT HUP; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        self.group = self._lifeline.pid
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=self.group,
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def owns(self, pid):
        with suppress(ProcessLookupError):
            return os.getpgid(pid) == self.group and pid != self.group and alive(pid)
        return False

    def pids(self):
        return [pid for pid in psutil.pids() if self.owns(pid)]

    def freeze(self, pid=None):
        """Stop one process, or the whole host."""
        with no_file_lock_held():
            os.kill(pid or -self.group, signal.SIGSTOP)
            wait_until(lambda: all(map(is_stopped, [pid] if pid else self.pids())), interval=0.005)

    def thaw(self):
        os.killpg(self.group, signal.SIGCONT)

    def wait(self, timeout=PATIENCE):
        return self.process.wait(timeout)

    def kill(self):
        if self._lifeline.returncode is None:
            os.killpg(self.group, signal.SIGKILL)
            self.process.wait()
            wait_until(lambda: not self.pids(), interval=0.005)
            self._lifeline.communicate()


class QCluster(Host):
    def ready(self):
        """The keeper reports in and installs its queue's bell in two threads, and either may be first."""
        wait_until(lambda: " running." in self.log and self.keeper())
        clusters, bells = (apps.get_model("django_leases", name).objects for name in ["Cluster", "Bell"])
        wait_until(lambda: not clusters.exclude(queue__in=bells.values("queue")).exists())
        return self

    def terminate(self):
        """Ask for a graceful stop, as a process manager does."""
        self.process.terminate()

    def workers(self):
        return self._logged("ready for work at")

    def pusher(self):
        return next(iter(self._logged("pushing tasks at")), None)

    def keeper(self):
        """The pid of this cluster's live keeper, or None."""
        pids = apps.get_model("django_leases", "Cluster").objects.values_list("keeper_pid", flat=True)
        return next((pid for pid in pids if pid and self.owns(pid)), None)

    def _logged(self, phrase):
        return [pid for pid in map(int, re.findall(rf"{phrase} (\d+)", self.log)) if self.owns(pid)]


class Helper(Host):
    """Copies of one function call, each in its own process (see `tests.harness.helper`)."""

    def results(self, timeout=PATIENCE):
        assert self.wait(timeout) == 0, self.log
        return [json.loads(line) for line in self.log_path.with_suffix(".out").read_text().splitlines()]
