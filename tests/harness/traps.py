"""Faults that cannot be brought about from outside a process."""

import errno
import os
import signal

from tests.harness.journal import Journal


def die_in_passing(frame, event, function):
    """A profile function. The gate "write-PID" or "read-PID" has that process killed as it next does so to a pipe."""
    is_passing = event == "c_return" and function in (os.write, os.read)
    if is_passing and Journal.current().is_open(f"{function.__name__}-{os.getpid()}"):
        os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(event, arguments):
    """An audit hook. No temporary file can be made while the gate "disk-full" is open."""
    is_on_disk = event == "tempfile.mkstemp" and "pym-" not in arguments[0]  # multiprocessing's own are in memory
    if is_on_disk and Journal.current().is_open("disk-full"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
