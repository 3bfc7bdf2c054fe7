"""System checks. Each hint says what to type."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import router

from django_leases import conf, db, engine
from django_leases.declare import registry

BROKERS = ("orm", "redis", "django_redis", "sqs", "mongo", "iron_mq", "broker_class")


def check(**kwargs: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = [*conf.read()[1]]
    if not errors:
        errors += _scopes()
    return [*errors, *_engine()]


def _scopes() -> Iterator[checks.CheckMessage]:
    registry.discover()
    limits = conf.settings().limits
    for path, task in registry.tasks.items():
        for template in task.plan.scopes.templates:
            start, is_template, _ = template.partition("{")
            # Only the text before a template's first field is known before a call.
            if is_template and any(
                key.startswith(start) or ("*" in key and start.startswith(key.partition("*")[0])) for key in limits
            ):
                continue
            if is_template or not conf.entries(template):
                key = f"{start}*" if is_template else template
                yield checks.Error(
                    f"The scope {template!r} is not declared.",
                    hint=f"{conf.suggest(key, limits)} To declare it, add {key!r}: 1 to LEASES['LIMITS'].".strip(),
                    obj=path,
                    id="django_leases.E005",
                )


def _engine() -> Iterator[checks.CheckMessage]:
    if not apps.is_installed("django_q"):
        yield checks.Error(
            "django_leases runs on django-q2, which is not installed as an app.",
            hint='Add "django_q" to INSTALLED_APPS, and run migrate.',
            id="django_leases.E006",
        )
    if not engine.is_sync() and not any(engine.options().get(broker) for broker in BROKERS) and not find_spec("redis"):
        yield checks.Error(
            "Q_CLUSTER names no broker, so django-q2 would use Redis, whose client is not installed.",
            hint='Add Q_CLUSTER = {"orm": "default", "workers": 8, "timeout": 600, "retry": 660} to the settings.',
            id="django_leases.E007",
        )
    if len({router.db_for_write(model) for model in apps.get_app_config("django_leases").get_models()}) > 1:
        yield checks.Error(
            "The routers spread django_leases' tables over several databases, but they share transactions.",
            hint=f'Have db_for_write return "{db.alias()}" whenever model._meta.app_label == "django_leases".',
            id="django_leases.E008",
        )
