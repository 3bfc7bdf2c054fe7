"""System checks, and the same advice at run time. Each hint says what to type."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, ProgrammingError, router

from django_leases import conf, db, engine
from django_leases.declare import registry
from django_leases.signals import logger

BROKERS = ("orm", "redis", "django_redis", "sqs", "mongo", "iron_mq", "broker_class")


def check(**kwargs: Any) -> list[CheckMessage]:
    return [*(conf.read()[1] or _scopes()), *_misspelt(), *_engine()]


@cache
def require_engine() -> None:
    """Refuses to enqueue what no cluster could run. Web servers and the shell run no system checks."""
    for message in _engine():
        if message.is_serious():
            raise ImproperlyConfigured(f"{message.msg} {message.hint}")
        logger.warning("%s %s", message.msg, message.hint)


def migrated[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Adds what to type to a database's complaint that one of our tables is missing."""

    @wraps(function)
    def advising(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except DatabaseError as error:
            cause = str(error).partition("\n")[0]
            if "django_leases_" in cause and (isinstance(error, ProgrammingError) or cause.startswith("no such")):
                option = f" --database {db.alias()}" * (db.alias() != "default")
                raise type(error)(f"{cause}\nTo create the tables: python manage.py migrate{option}") from error
            raise

    return advising


def _scopes() -> Iterator[CheckMessage]:
    registry.discover()
    limits = conf.settings().limits
    for path, task in registry.tasks.items():
        for template in task.plan.scopes.templates:
            # Only the text before a template's first field is known before a call.
            start, has_field, _ = template.partition("{")
            if not (any(_may_match(key, start) for key in limits) if has_field else conf.entries(template)):
                hint = conf.how_to_declare(f"{start}*" if has_field else template)
                yield Error(f"The scope {template!r} is not declared.", hint, path, "django_leases.E005")
            elif template in conf.settings().patterns:
                yield Warning(
                    f"The scope {template!r} is a pattern, so all calls would share one scope of that name.",
                    f"Put a parameter in place of the *, as in {template.replace('*', '{name}')!r}.",
                    path,
                    "django_leases.W001",
                )


def _may_match(key: str, start: str) -> bool:
    before, is_pattern, _ = key.partition("*")
    return key.startswith(start) or bool(is_pattern and start.startswith(before))


def _misspelt() -> Iterator[CheckMessage]:
    if hasattr(settings, "LEASES"):
        return
    for name in dir(settings):
        given = getattr(settings, name) if "LEASE" in name or get_close_matches(name, ["LEASES"]) else None
        if isinstance(given, dict) and given.keys() & {"LIMITS", *conf.DURATIONS}:
            yield Warning(
                f"django_leases does not read the setting {name}, so its defaults apply.",
                f"Rename {name} to LEASES.",
                id="django_leases.W002",
            )


def _engine() -> Iterator[CheckMessage]:
    options = engine.options()
    if not apps.is_installed("django_q"):
        yield Error(
            "django_leases runs on django-q2, which is not installed as an app.",
            'Add "django_q" to INSTALLED_APPS, and run python manage.py migrate.',
            id="django_leases.E006",
        )
    if not engine.is_sync() and all(options.get(broker) is None for broker in BROKERS):
        message = "Q_CLUSTER names no broker, so django-q2 would use Redis on localhost"
        hint = 'Add Q_CLUSTER = {"orm": "default", "workers": 8, "timeout": 600, "retry": 660} to the settings.'
        if find_spec("redis"):
            yield Warning(f"{message}.", f'{hint} If Redis is meant, add "redis": {{}}.', id="django_leases.W003")
        else:
            yield Error(f"{message}, and its client is not installed.", hint, id="django_leases.E007")
    if len({router.db_for_write(model) for model in apps.get_app_config("django_leases").get_models()}) > 1:
        yield Error(
            "The routers spread django_leases' tables over several databases, but they share transactions.",
            f'Have db_for_write return "{db.alias()}" whenever model._meta.app_label == "django_leases".',
            id="django_leases.E008",
        )
    if (alias := options.get("orm")) and alias not in [*settings.DATABASES]:
        yield Error(
            f"Q_CLUSTER['orm'] is {alias!r}, which names no database.",
            f'Write "orm": "{db.alias()}".',
            id="django_leases.E009",
        )
