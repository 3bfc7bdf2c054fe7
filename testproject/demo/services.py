"""What the demo starts. Each is stopped when its block ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import BaseServer

MANAGE = Path(__file__).parents[1] / "manage.py"


@contextmanager
def serving[S: BaseServer](server: S) -> Iterator[S]:
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def qcluster(log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """`manage.py qcluster`, in a process group of its own so that none of it is left behind."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, MANAGE, "qcluster"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
