"""Only decorated functions run, whatever a row says, and one bad row stops no other."""

import sys

import pytest
from django.tasks.exceptions import TaskResultDoesNotExist

from django_leases import snapshot
from django_leases.models import Action
from django_leases.testing import drain
from tests.api.support import command, fresh, row
from tests.api.tasks import RAN, work


def undecorated(*args, **kwargs):
    RAN.append("undecorated")


def edited(**changes):
    result = work.enqueue("edited")
    Action.objects.filter(pk=result.id).update(**changes)
    return result


@pytest.fixture
def app(tmp_path, monkeypatch, settings):
    """An installed app whose modules nothing has imported. It gives a function that writes one."""
    name = f"app_{tmp_path.name}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("django_leases.apps.LeasesConfig.ready", lambda self: None)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, name]

    def write(source):
        (tmp_path / name / "jobs.py").write_text(f"from tests.api.tasks import RAN\n{source}")
        return f"{name}.jobs"

    return write


@pytest.mark.parametrize(
    "func", [f"{__name__}.undecorated", "builtins.print", "tests.api.tasks.work.func", "gone.away", "..", "x", "é\x1b"]
)
def test_a_row_that_names_no_action_runs_nothing_blocks_nothing_and_is_listed(ran, func):
    result = edited(func=func)
    work.enqueue("behind")
    assert drain() == 1
    assert ran == ["behind"]
    assert row(result).state == "waiting"
    assert snapshot()["unknown_functions"] == [{"func": func, "waiting": 1}]
    with pytest.raises(TaskResultDoesNotExist, match="does not have"):
        result.refresh()


def test_a_row_does_not_get_a_module_without_that_action_imported(ran, app):
    module = app("RAN.append('imported')\ndef job(label): pass")
    edited(func=f"{module}.job")
    drain()
    assert module not in sys.modules
    assert not ran


@pytest.mark.parametrize(
    "decorator",
    ["from django_leases import action\n@action(scopes=[])", "from django.tasks import task\n@task"],
    ids=["action", "task"],
)
def test_an_action_in_another_module_of_an_app_is_found(ran, app, decorator):
    result = edited(func=app(f"{decorator}\ndef job(label): return label") + ".job")
    drain()
    assert fresh(work.get_backend().get_result(result.id)).return_value == "edited"


@pytest.mark.parametrize("flaw", ["raise SystemExit", "import missing", "syntax error"])
def test_a_module_that_cannot_be_imported_is_logged_and_stops_nobody(ran, app, caplog, flaw):
    edited(func=app(f"{flaw}\n@action\ndef job(label): pass") + ".job")
    work.enqueue("behind")
    drain()
    assert ran == ["behind"]
    assert "Could not load" in caplog.text


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"arguments": "not JSON"}, "failed"),
        ({"arguments": "[1, 2]"}, "failed"),
        ({"arguments": '"ab"'}, "failed"),
        ({"arguments": '[[], {"renamed": 1}]'}, "failed"),
        ({"amounts": "[]"}, "deferred"),
        ({"amounts": '{"site": 99}'}, "deferred"),
        ({"line": "default\x1fundeclared\x1f"}, "waiting"),
        ({"history": "{"}, "succeeded"),
        ({"history": '[{"started": "soon", "error": 1}]'}, "succeeded"),
        ({"tier": 999}, "succeeded"),
    ],
)
def test_a_corrupt_row_stops_no_other_and_can_still_be_looked_at(ran, changes, state):
    result = edited(**changes)
    work.enqueue("behind")
    drain()
    assert "behind" in ran
    assert row(result).state == state
    assert work.get_result(result.id).id == result.id
    assert f"Action {result.id}" in command("leases", "why", result.id)
    assert "site" in command("worker_status")
