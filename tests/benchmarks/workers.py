"""Starting a system's workers together, and stopping them."""

import fcntl
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from .recording import Violation, folder, now

START_TIMEOUT = 60
STOP_TIMEOUT = 15
SETTLE = 1.5  # lets helper processes finish importing, so that start-up is not timed as work


def wait_at_barrier():
    """Called in a worker that is ready to take jobs."""
    with (folder() / "ready").open("ab") as ready:
        ready.write(b".")
    with (folder() / "barrier").open("a") as barrier:
        fcntl.flock(barrier, fcntl.LOCK_SH)


@contextmanager
def workers(system, count=2):
    """Run `count` workers (for django-q2, clusters). They take no job before the block begins."""
    ready, log = folder() / "ready", folder() / "log"
    ready.write_bytes(b"")
    try:
        with ExitStack() as stack:
            with (folder() / "barrier").open("a") as barrier, log.open("a") as output:
                fcntl.flock(barrier, fcntl.LOCK_EX)
                processes = []
                stack.callback(_stop, processes)
                for _ in range(count):
                    command = [sys.executable, "-m", *system.worker_command()]
                    processes.append(psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT))
                deadline = now() + START_TIMEOUT
                while ready.stat().st_size < count * system.processes_per_worker:
                    if now() > deadline or any(process.poll() is not None for process in processes):
                        raise Violation("the workers did not start")
                    time.sleep(0.05)
                time.sleep(SETTLE)
            yield processes
    except Violation as violation:
        violation.add_note(log.read_text(errors="replace")[-3000:])
        raise


def _stop(processes):
    family = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
            process.send_signal(signal.SIGTERM)
    psutil.wait_procs(processes, STOP_TIMEOUT)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
