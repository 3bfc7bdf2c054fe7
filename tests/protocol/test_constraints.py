"""The database refuses impossible states, whoever writes them."""

import pytest
from django.db import IntegrityError

from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope

pytestmark = pytest.mark.django_db
LEASED = {"token": 1, "expires_at": 1}


def create(state, **fields):
    return Action.objects.create(func="f", arguments="[[],{}]", line="q", enqueued_at=0, since=0, state=state, **fields)


@pytest.mark.parametrize(
    ("state", "possible", "change"),
    [
        ("running", LEASED, {"token": None}),
        ("running", LEASED, {"expires_at": None}),
        ("running", LEASED, {"state": "succeeded"}),
        ("running", LEASED, {"state": "waiting"}),
        ("waiting", {}, {"state": "running"}),
        ("waiting", {}, {"state": "Waiting"}),
        ("waiting", {}, {"state": "asleep"}),
        ("scheduled", {"admit_at": 1}, {"admit_at": None}),
        ("deferred", {"admit_at": 1}, {"admit_at": None}),
        ("waiting", {"unique_lock": "k"}, {"state": "failed"}),
        ("waiting", {"unique_lock": "k"}, {"state": "cancelled"}),
    ],
    ids=str,
)
def test_an_impossible_action_is_refused(state, possible, change):
    create(state, **possible)
    with pytest.raises(IntegrityError):
        Action.objects.update(**change)


@pytest.mark.parametrize(
    "make",
    [
        lambda name: create("waiting", unique_lock=name),
        lambda name: LeaseSlot.objects.create(scope=name, token=1, amount=1, action_id=1, tier=0, turn=0),
        lambda name: Scope.objects.create(name=name),
        lambda name: RoutineWatermark.objects.create(name=name),
    ],
    ids=["unique key", "slot", "scope", "routine"],
)
def test_a_name_is_taken_once_and_compared_exactly(make):
    for name in "a", "A", "a ", "á":
        make(name)
    with pytest.raises(IntegrityError):
        make("a")
