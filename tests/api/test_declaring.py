"""@action: its options, and what it refuses at import."""

import pickle
from datetime import timedelta

import pytest
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

import django_leases
from django_leases import InvalidInput, action
from django_leases.testing import drain
from tests.api import tasks
from tests.api.support import declare, fresh, row


def body(doc, provider="openai"):
    pass


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(django_leases, name)) for name in dir(django_leases))
    assert not hasattr(django_leases, "enqueue")


def test_an_action_is_djangos_task_and_can_be_called_in_place():
    assert isinstance(tasks.echo, Task)
    assert tasks.echo.call(5) == 5
    assert (tasks.echo.name, tasks.echo.module_path) == ("echo", "tests.api.tasks.echo")


def test_an_action_survives_pickling_with_what_using_has_set():
    changed = tasks.work.using(priority=7, run_after=timezone.now())
    assert pickle.loads(pickle.dumps(changed)) == changed


@pytest.mark.parametrize("misuse", [lambda: action(body), lambda: action(), lambda: action(retries=1)], ids=range(3))
def test_scopes_are_required(misuse):
    with pytest.raises(TypeError, match=r"needs scopes="):
        misuse()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrys": 3}, "unknown option 'retrys'. Did you mean 'retries'"),
        ({"retries": -1}, "retries must be a whole number"),
        ({"retries": True}, "retries must be a whole number"),
        ({"retry_on": "ValueError"}, "retry_on must be exception classes"),
        ({"retry_on": ValueError()}, "retry_on must be exception classes"),
        ({"max_crashes": None}, "max_crashes must be a whole number"),
        ({"timeout": 0}, "timeout must be a timedelta or seconds"),
        ({"timeout": float("nan")}, "timeout must be a timedelta or seconds"),
        ({"backoff_base": "soon"}, "backoff_base must be a timedelta or seconds"),
        ({"backoff_cap": -1}, "backoff_cap must be a timedelta or seconds"),
        ({"unique": True}, "unique must be text"),
        ({"unique": "{document}"}, "names {document}, which is no parameter"),
        ({"priority": 101}, "priority must be a whole number from -100 to 100"),
        ({"queue_name": "slow"}, "No cluster runs the queue 'slow'.*ALT_CLUSTERS"),
        ({"takes_context": True}, "first argument of 'context'"),
        ({"run_after": timezone.now()}, r"\.using\(run_after="),
        ({"scopes": 3}, "scopes must be a list"),
        ({"scopes": [None]}, "scope must be text"),
        ({"scopes": [""]}, "scope must be text"),
        ({"scopes": [["site"]]}, "scope must be text"),
        ({"scopes": {"site": 0}}, "For 'site', the amount must be a whole number"),
        ({"scopes": {"site": "{size}"}}, "names {size}"),
        ({"scopes": ["provider:{provder}"]}, "Did you mean 'provider'"),
        ({"scopes": ["provider:{}"]}, "no parameter"),
        ({"scopes": ["provider:{provider"]}, "cannot be read"),
        ({"scopes": [f"free:{n}" for n in range(33)]}, "32 scopes at most"),
        ({"scopes": lambda provder: []}, "Did you mean 'provider'"),
        ({"scopes": lambda a, b, c: []}, r"takes \['a', 'b', 'c'\]"),
    ],
)
def test_a_bad_option_is_refused_at_declaration_with_its_cause(options, message):
    with pytest.raises(InvalidTask, match=message):
        declare(**options)(body)


def test_generators_and_local_functions_are_refused():
    def generator():
        yield

    with pytest.raises(InvalidInput, match="generator"):
        declare()(generator)
    with pytest.raises(InvalidTask, match="module level"):
        action(scopes=[])(lambda: None)


def test_options_may_come_as_text_from_the_environment(db):
    task = declare(retries=" 3", timeout="5 Min", max_crashes="0", priority="-7", backoff_cap=timedelta(hours=1))(body)
    stored = row(task.enqueue(1))
    assert (stored.priority, stored.max_crashes, task.plan.retries, task.plan.timeout) == (-7, 0, 3, 300)


@pytest.mark.parametrize(
    ("scopes", "needs"),
    [
        ([], {}),
        ("site", {"site": 1}),
        (("site", "site"), {"site": 1}),
        (["provider:{provider}", "free:{doc:03}"], {"provider:openai": 1, "free:002": 1}),
        ({"site": "{doc}", "tokens:{provider}": "400"}, {"site": 2, "tokens:openai": 400}),
        ({"provider:{provider}": 1, "provider:openai": 1}, {"provider:openai": 2}),
        (lambda provider: [f"provider:{provider}"], {"provider:openai": 1}),
        (lambda doc, provider: {"site": doc}, {"site": 2}),
        (lambda d, p: {f"provider:{p}": d}, {"provider:openai": 2}),
        (lambda **named: f"provider:{named['provider']}", {"provider:openai": 1}),
        (lambda *args, **kwargs: [f"free:{len(args) + len(kwargs)}"], {"free:1": 1}),
        (lambda doc: (f"free:{n}" for n in range(doc)), {"free:0": 1, "free:1": 1}),
        (lambda: ["site"], {"site": 1}),
    ],
)
def test_scopes_are_filled_alike_from_positional_keyword_and_default_arguments(db, scopes, needs):
    task = declare(scopes=scopes)(body)
    assert row(task.enqueue(2)).needs == row(task.enqueue(doc=2)).needs == needs


def test_a_template_reaches_into_an_argument_and_into_extra_keywords(db):
    task = declare(scopes=["tenant:{doc[owner]}", "provider:{via}"])(lambda doc, **extra: None)
    assert row(task.enqueue({"owner": 7}, via="x")).scopes == ("provider:x", "tenant:7")
    with pytest.raises(InvalidInput, match=r"cannot be filled.*via"):
        task.enqueue({"owner": 7})


def test_braces_in_an_argument_stay_text(db):
    assert "tenant:{provider}" in row(tasks.summarize.enqueue("{provider}")).scopes


def test_annotations_that_only_a_type_checker_can_resolve_are_no_obstacle(db):
    def scopes(doc: Unimported) -> Unimported:  # noqa: F821
        return ["site"]

    @declare(scopes=scopes)
    def annotated(doc: Unimported) -> Unimported:  # noqa: F821
        return doc

    result = annotated.enqueue(1)
    drain()
    assert fresh(result).return_value == 1
