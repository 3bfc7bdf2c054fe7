"""The manual's code blocks, and a new Django project to type them into."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
OTHER_PROJECTS = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "Q_CLUSTER_NAME")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def page(name):
    return (ROOT / name).read_text()


class Project:
    """`django-admin startproject mysite` with an installed app named shop, run by the programs in `bin`."""

    def __init__(self, path, bin):
        self.path = path
        self.env = {name: value for name, value in os.environ.items() if name not in OTHER_PROJECTS}
        self.env["PATH"] = f"{bin}{os.pathsep}{os.environ['PATH']}"
        path.mkdir(exist_ok=True)
        self.run("python -m django startproject mysite . && python -m django startapp shop")
        self.add("settings.py", 'INSTALLED_APPS += ["shop"]')

    def file(self, name):
        return self.path / ("mysite/settings.py" if name == "settings.py" else name)

    def add(self, name, code):
        with self.file(name).open("a") as file:
            file.write(f"\n{code}\n")

    def copy_code(self, text):
        """Adds each Python block to the file that its first line names."""
        for block in blocks(text, "python"):
            self.add(re.match(r"# ([\w/]+\.py)", block)[1], block)

    def run(self, command):
        done = subprocess.run(
            command, shell=True, cwd=self.path, env=self.env, text=True, capture_output=True, timeout=600
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def manage(self, *arguments):
        return self.run(shlex.join(["python", "manage.py", *arguments]))

    @contextmanager
    def running(self, command):
        """Runs a command as if in another terminal. It must log no traceback."""
        log = self.path / f"{len(list(self.path.glob('*.log')))}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                f"exec {command}",
                shell=True,
                cwd=self.path,
                env=self.env,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        try:
            yield log
            assert "Traceback" not in log.read_text()
            process.terminate()
            process.wait(30)
        except BaseException as error:
            error.add_note(f"{command}\n{log.read_text()}")
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
