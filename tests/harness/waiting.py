import inspect
import time

PATIENCE = 40  # seconds: only a failing test waits this long


def wait_until(condition, timeout=PATIENCE, interval=0.03):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Not true after {timeout} s: {inspect.getsource(condition).strip()}")
        time.sleep(interval)
    return value


def stays(condition, seconds):
    """Whether the condition holds throughout: for things that must not happen, which give no event."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.05)
    return False
