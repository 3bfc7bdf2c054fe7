"""The decorated functions. Nothing else ever runs, whatever a row says."""

import ast
import sys
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from django.apps import apps
from django.tasks import Task
from django.utils.module_loading import autodiscover_modules

from django_leases.signals import logger

if TYPE_CHECKING:
    from django_leases.declare.routines import Routine
    from django_leases.declare.tasks import LeaseTask

tasks: dict[str, LeaseTask] = {}
routines: dict[str, Routine] = {}


@cache
def discover() -> None:
    autodiscover_modules("tasks")


def find(path: str) -> LeaseTask | None:
    if path not in tasks:
        discover()
        _look_further(path)
    return tasks.get(path)


def knows(path: str) -> bool:
    return find(path) is not None


@lru_cache(1024)
def _look_further(path: str) -> None:
    """Finds a task in another module of an installed app, and one that was declared for another backend."""
    from django_leases.declare.tasks import as_lease_task

    module, _, name = path.rpartition(".")
    try:
        if module not in sys.modules and _decorates(module, name):
            import_module(module)
        task = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if path not in tasks and isinstance(task, Task):
            as_lease_task(task)
    except Exception, SystemExit:
        logger.exception("Could not load %r.", path)


def _decorates(module: str, name: str) -> bool:
    """Whether an app's module has a decorated function of this name. A row alone must not get a module run."""
    parts = module.split(".")
    if not (app := apps.get_containing_app_config(module)) or not all(part.isidentifier() for part in parts):
        return False
    stem = Path(app.path, *parts[app.name.count(".") + 1 :])
    sources = [file.read_bytes() for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
    return any(
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name and node.decorator_list
        for source in sources
        for node in ast.walk(ast.parse(source))
    )
