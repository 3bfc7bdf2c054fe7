"""The decorated functions. Nothing else ever runs, whatever a row says."""

import sys
from functools import cache, lru_cache
from importlib import import_module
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
    parts = module.split(".")
    is_plain = all(part.isidentifier() and not part.startswith("__") for part in parts)
    try:
        if is_plain and module not in sys.modules and apps.get_containing_app_config(module):
            import_module(module)
    except ModuleNotFoundError:
        return  # newer or older code has it
    except Exception:
        logger.exception("Could not import %r.", module)
    task = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if path not in tasks and isinstance(task, Task):
        as_lease_task(task)
