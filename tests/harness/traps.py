"""Deaths at moments that are too brief to hit from outside."""

import os
import signal

from tests.harness.journal import Journal


def die_in_passing(frame, event, function):
    """A profile function. The gate "write-PID" or "read-PID" has that process killed as it next does so to a pipe."""
    is_passing = event == "c_return" and function in (os.write, os.read)
    if is_passing and Journal.current().is_open(f"{function.__name__}-{os.getpid()}"):
        os.kill(os.getpid(), signal.SIGKILL)
