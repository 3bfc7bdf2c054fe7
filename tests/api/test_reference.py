"""docs/reference.md leaves out no public name."""

import re
from inspect import getsource
from pathlib import Path

import pytest

import django_leases
from django_leases import checks, conf, signals, snapshot
from django_leases.declare.tasks import Options
from django_leases.management.commands import leases
from django_leases.status.health import CONDITIONS
from tests.api.support import cluster

REFERENCE = (Path(__file__).parents[2] / "docs/reference.md").read_text()
CODE = {word for span in re.findall(r"`(.+?)`", REFERENCE) for word in re.findall(r"[\w-]+", span)}


def keys(value):
    if isinstance(value, dict):
        return {*value, *keys([*value.values()])}
    return {key for item in value for key in keys(item)} if isinstance(value, list) else set()


@pytest.mark.parametrize(
    "names",
    [
        django_leases.__all__,
        Options.__optional_keys__,
        conf.DURATIONS,
        CONDITIONS,
        [name for name, value in vars(signals).items() if isinstance(value, signals.Event)],
        re.findall(r'add\("([\w-]+)"', getsource(leases)),
    ],
    ids=["names", "options", "settings", "conditions", "signals", "subcommands"],
)
def test_it_has_all_the(names):
    assert names
    assert {*names} <= CODE


def test_it_has_every_field_of_the_snapshot(db):
    cluster()
    assert keys(snapshot()) <= CODE


def test_it_has_every_check():
    raised = {*re.findall(r"django_leases\.([EW]\d+)", getsource(checks))}
    raised |= {f"E00{number}" for number in re.findall(r"refuse\((\d)", getsource(conf))}
    assert {*re.findall(r"^\| ([EW]\d+) ", REFERENCE, re.MULTILINE)} == raised
