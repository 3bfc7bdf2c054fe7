"""The examples of the README and the guides, read from the pages and run in a new project."""

import re
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

from tests.install_check.manual import ROOT, Project, blocks, page

pytestmark = pytest.mark.sqlite  # a new project has a database of its own

TEST = """
import doctest
from pathlib import Path
from django.test import RequestFactory, TestCase
from django_leases import pause, snapshot
from django_leases.models import Action
from django_leases.testing import drain
from shop import tasks

def scope(name):
    return next(scope for scope in snapshot()["scopes"] if scope["name"] == name)

def outcome(result):
    result.refresh()
    return result.return_value

class Page(TestCase):
    def test(self):
        names = {}
        for block in %r:
            session = doctest.DocTestParser().get_doctest(block, names, "the page", None, 0)
            assert not doctest.DocTestRunner().run(session, clear_globs=False).failed
            names = session.globs
            drain()  # stands for the cluster
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, Path(sys.executable).parent)


@pytest.fixture
def installed(project):
    """A project that has the README's settings."""
    project.add("settings.py", next(block for block in blocks(page("README.md"), "python") if "Q_CLUSTER" in block))
    return project


def follow(project, name, then="", options=""):
    """Copies the page's code, runs its sessions, and goes on with `then` in the same test."""
    project.copy_code(page(name))
    project.add("shop/test_page.py", TEST % blocks(page(name), "pycon") + indent(dedent(then), " " * 8))
    return project.run(f"python manage.py test {options}")


def test_the_readme_runs_a_limited_action_from_a_routine(project):
    then = """
        assert drain(advance=5) == 2
        action = Action.objects.get(func="shop.tasks.summarize")
        assert tasks.summarize.get_result(action.pk).return_value == "The news of the day"
        tasks.summarize.enqueue_many({"text": "", "provider": "openai", "tenant": n} for n in range(60))
        assert drain() == 49
        assert scope("provider:openai")["limit"] == 2
    """
    assert "Ran 1 test" in follow(project, "README.md", then)


def test_the_guide_to_actions(installed):
    installed.add(
        "shop/reports.py", "answers = iter([False, True])\nis_ready = lambda id: next(answers)\ndownload = str"
    )
    then = """
        report, notice, export = tasks.fetch_report.enqueue(7), tasks.notify.enqueue(1), tasks.export.enqueue(2000)
        assert drain() == 3
        assert drain(advance=11) == 1
        assert [outcome(report), outcome(notice), outcome(export)] == ["7", 1, None]
    """
    assert "Ran 1 test" in follow(installed, "docs/actions.md", then)


def test_the_guide_to_providers(installed):
    client = """
        from types import SimpleNamespace

        class RateLimited(Exception):
            headers = {"Retry-After": "600"}

        def complete(prompt, max_tokens):
            if prompt == "too soon":
                raise RateLimited
            return SimpleNamespace(text=prompt.upper(), tokens=10)
    """
    installed.add("shop/llm.py", dedent(client))
    then = """
        from django_leases import cancel
        from shop.models import Account
        from shop.views import chat

        assert outcome(names["first"]) == "HELLO"
        assert cancel(scope="tenant:1") == 1001 - 50
        drain(advance=61)

        completion = tasks.complete.enqueue("a", max_tokens=5000)
        drain()
        request = RequestFactory().post("/", {"prompt": "b"})
        assert (outcome(completion), chat(request).text, scope("tokens:openai")["rate_used"]) == ("A", "B", 20)

        reports = [tasks.write_report.enqueue(Account.objects.create(fence=fence).pk) for fence in (0, 2**62)]
        translation = tasks.translate.enqueue("c")
        drain()
        assert [outcome(result) for result in [*reports, translation]] == [True, False, "TRANSLATE: C"]

        tasks.ask.enqueue("too soon", tenant=1)
        drain()
        assert scope("provider:openai")["resumes_in_seconds"] > 500
        from unittest import mock
        from django_leases import lease
        with mock.patch("shop.views.lease", lambda *scopes, timeout: lease(*scopes, timeout=0)):
            assert int(chat(request)["Retry-After"]) >= 1
    """
    installed.add("settings.py", 'MIGRATION_MODULES = {"shop": None}')
    assert "Ran 1 test" in follow(installed, "docs/providers.md", then)


def test_the_guide_to_routines(installed):
    then = """
        tasks.subscribe(7, "1 h")
        drain(3600)
        assert Action.objects.filter(routine="sync:7", state="succeeded").count() == 1
        assert tasks.unsubscribe(7)
    """
    assert "Ran 1 test" in follow(installed, "docs/routines.md", then)


def test_the_guide_to_testing(installed):
    assert "Ran 1 test" in follow(installed, "docs/testing.md", options="shop.test_page --settings sync_settings")
    assert "Ran 4 tests" in installed.run("python manage.py test shop.tests")


@pytest.mark.parametrize("path", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_to_files(path):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", path.read_text())
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []
