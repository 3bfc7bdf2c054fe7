"""A death at a moment that is too brief to hit from outside."""

import os
import signal

from tests.harness.journal import Journal


def die_after_writing(frame, event, function):
    """A profile function for threads. The gate "doomed-PID" has that process killed as it next writes to a pipe."""
    if event == "c_return" and function is os.write and Journal.current().is_open(f"doomed-{os.getpid()}"):
        os.kill(os.getpid(), signal.SIGKILL)
