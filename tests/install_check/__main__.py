import json
import re
import shlex
import socket
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

from tests.harness.waiting import wait_until
from tests.install_check.browser import Browser
from tests.install_check.manual import ROOT, Project, blocks, page

SOURCE = "path/to/django_leases"  # as the manual calls it
ADMIN_PAGES = ["", "action/", "action/waiters/", "action/1/change/", "scope/", "leaseslot/"]
ADMIN_PAGES += ["routinewatermark/", "routinewatermark/duplicates/"]


def build_wheel(home):
    subprocess.run([sys.executable, "-m", "build", "--outdir", home / "dist", ROOT], check=True, stdout=subprocess.PIPE)
    (wheel,) = (home / "dist").glob("*.whl")
    return str(wheel)


def git_url(home):
    """A repository of the files as they are now. The checkout's own is not touched, and need not exist."""
    repository = home / "django_leases.git"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=check", "-c", "user.email="]
    subprocess.run([*git, "add", "."], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--no-gpg-sign", "--message=Check"], cwd=ROOT, check=True)
    return f"git+{repository.as_uri()}"


def new_project(path, requirement):
    venv.create(path / "venv", with_pip=True)
    subprocess.run([path / "venv/bin/pip", "install", "--quiet", requirement], cwd=path, check=True)
    return Project(path / "site", path / "venv/bin")


def commands(text, source):
    lines = (line for block in blocks(text, "sh") for line in block.splitlines())
    return [line.replace(SOURCE, shlex.quote(source)) for line in lines if not line.startswith("make ")]


def evaluate(project, expression):
    return json.loads(project.manage("shell", "-v0", "-c", f"import json; print(json.dumps({expression}))"))


def succeeded(project, func):
    return evaluate(project, f"Action.objects.filter(func={func!r}, state='succeeded').count()")


def follow_readme(path, source):
    project, readme = new_project(path, "django"), page("README.md")
    project.copy_code(readme)
    install, migrate, qcluster, worker_status = commands(readme, source)
    project.run(install)
    project.run(migrate)
    package = Path(evaluate(project, "__import__('django_leases').__file__")).parent
    assert package.is_relative_to(path)
    assert (package / "py.typed").exists()
    project.manage("makemigrations", "--check", "--dry-run")
    assert "no_workers" in project.run(worker_status)

    with project.running(qcluster):
        wait_until(lambda: succeeded(project, "shop.tasks.summarize"))
        status = project.run(worker_status)
        assert re.search(r"provider:openai +\d/2 ", status), status
        assert "1 active" in status, status
        project.manage("worker_status", "--check")
        visit_admin(project)


def visit_admin(project):
    project.run("DJANGO_SUPERUSER_PASSWORD=check python manage.py createsuperuser --noinput --username check --email=")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with project.running(f"python -u manage.py runserver --noreload {address}") as log:
        wait_until(lambda: "CONTROL-C" in log.read_text())
        browser = Browser(f"http://{address}", "check", "check")
        pages = [browser.open(f"/admin/django_leases/{name}") for name in ADMIN_PAGES]
        assert "provider:openai" in pages[0]
        files = {file for html in pages for file in re.findall(r'(?:href|src)="(/static/[^"]+)"', html)}
        assert any("django_leases" in file for file in files), files
        for file in files:
            assert browser.open(file)


def old_project(path):
    """A django-q2 project with messages in its broker, and a schedule that was created three times."""
    project = new_project(path, "django-q2")
    settings = """
        INSTALLED_APPS += ["django_q"]
        Q_CLUSTER = {"name": "shop", "orm": "default", "workers": 3, "timeout": 60, "retry": 90}
    """
    tasks = """
        from pathlib import Path

        def send_invoice(order_id):
            with Path("invoices").open("a") as file:
                print(order_id, file=file)

        def clean_up():
            Path("cleaned").touch()
    """
    views = """
        from django_q.tasks import async_task

        def place_order(order_id):
            async_task("shop.tasks.send_invoice", order_id)
    """
    for name, code in {"settings.py": settings, "shop/tasks.py": tasks, "shop/views.py": views}.items():
        project.add(name, dedent(code))
    project.manage("migrate")
    evaluate(project, "[Schedule.objects.create(func='shop.tasks.clean_up', schedule_type='H').pk for _ in range(3)]")
    place_orders(project, 1, 2)
    return project


def place_orders(project, *ids):
    project.manage("shell", "-c", f"from shop.views import place_order; [*map(place_order, {ids})]")


def follow_migration_guide(path, source):
    project = old_project(path)
    _, install, duplicates, calls, schedules, check = page("docs/migrating.md").split("\n## ")

    def follow(step):
        project.copy_code(step)
        return [project.run(command) for command in commands(step, source)]

    def schedule_ids():
        return evaluate(project, "[schedule.pk for schedule in Schedule.objects.all()]")

    follow(install)
    assert len(schedule_ids()) == 3
    assert "shop.tasks.clean_up" in follow(duplicates)[0]
    assert schedule_ids() == [3]

    follow(calls)
    views = project.file("shop/views.py")
    for old, new in re.findall(r"^-(.*)\n\+(.*)", blocks(calls, "diff")[0], re.MULTILINE):
        views.write_text(views.read_text().replace(old, new))
    place_orders(project, 3, 4)
    follow(schedules)
    assert schedule_ids() == []

    with project.running("python manage.py qcluster"):
        invoices = project.file("invoices")
        wait_until(lambda: succeeded(project, "shop.tasks.invoice") == 2 and len(invoices.read_text().split()) >= 4)
        wait_until(lambda: evaluate(project, "RoutineWatermark.objects.exists()"))
        assert "shop.tasks.hourly_clean_up" in follow(check)[1]
        project.manage("leases", "run-now", "shop.tasks.hourly_clean_up")
        wait_until(project.file("cleaned").exists)
    assert sorted(invoices.read_text().split()) == ["1", "2", "3", "4"]


with TemporaryDirectory(prefix="django_leases_install_") as name:
    home = Path(name).resolve()
    wheel = build_wheel(home)
    follow_readme(home / "from_wheel", wheel)
    print("The README works from a wheel.", flush=True)
    follow_readme(home / "from_git", git_url(home))
    print("The README works from a git URL.", flush=True)
    follow_migration_guide(home / "migrated", wheel)
    print("The migration guide works.")
