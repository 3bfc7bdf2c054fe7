"""What a keeper learns from one query, and so how long it rests."""

from datetime import timedelta

import pytest
from django.utils import timezone

from django_leases import db
from django_leases.models import Line
from django_leases.protocol import control, pulse
from tests.app.tasks import work
from tests.protocol.support import jump, sweep

pytestmark = pytest.mark.django_db


def test_an_action_that_is_due_does_not_hide_the_next():
    for hours in 1, 3:
        work.using(run_after=timezone.now() + timedelta(hours=hours)).enqueue("later")
    jump(2 * 3600)
    found = pulse.take("default")
    assert (found.has_work, found.next_in) == (True, pytest.approx(3600, abs=60))


def test_a_line_that_is_due_does_not_hide_the_next():
    for scope in "one:a", "one:b":
        work.enqueue("parked", [scope])
    control.pause("one:*")
    sweep()
    for line, wait in zip(Line.objects.all(), [-3600, 3600], strict=True):
        Line.objects.filter(pk=line.pk).update(parked_on="one:a", wake_at=db.now() + wait)
    found = pulse.take("default")
    assert (found.has_work, found.next_in) == (True, pytest.approx(3600, abs=60))
