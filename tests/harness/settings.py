"""The settings of a process that a `Site` started: the suite's, with the site's on top."""

import json
import os
import sys
import threading
import time
from datetime import timedelta

from django.utils import timezone

from tests.harness.traps import die_in_passing, fill_the_disk
from tests.settings import *  # noqa: F403

globals().update(json.loads(os.environ["HARNESS_SETTINGS"]))

if skew := float(os.environ.get("CLOCK_SKEW", 0)):  # seconds by which this host's clock is fast
    true_time, true_now = time.time, timezone.now
    time.time = lambda: true_time() + skew
    timezone.now = lambda: true_now() + timedelta(seconds=skew)

if os.environ.get("DIE_IN_PASSING"):
    threading.setprofile_all_threads(die_in_passing)

if os.environ.get("FULL_DISK"):
    sys.addaudithook(fill_the_disk)
