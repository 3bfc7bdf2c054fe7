"""The `LEASES` setting, read on first use and again after `override_settings`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import translate
from functools import cache, lru_cache
from typing import Any

from django.conf import settings as django_settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_leases import values
from django_leases.exceptions import InvalidInput
from django_leases.limits import Limit

# Each duration's default, and its least value.
DURATIONS = {
    "LEASE_TTL": (30, 1),
    "BACKOFF_BASE": (10, 0),
    "BACKOFF_CAP": (120, 0.01),
    "STRANDED_AFTER": (86400, 0.01),
    "KEEP_FINISHED": (7 * 86400, 0),
    "KEEP_FAILED": (90 * 86400, 0),
}


@dataclass(frozen=True, slots=True)
class Settings:
    limits: dict[str, Limit]
    patterns: dict[str, re.Pattern[str]]  # the most specific first
    lease_ttl: float
    backoff_base: float
    backoff_cap: float
    stranded_after: float
    keep_finished: float
    keep_failed: float


def read() -> tuple[Settings, list[checks.Error]]:
    """The settings, as far as they can be read, and what is wrong with them."""
    errors = []

    def refuse(number: int, message: str, hint: str) -> None:
        errors.append(checks.Error(message, hint=hint, id=f"django_leases.E{number:03}"))

    def mapping(value: object, where: str, example: str) -> Mapping[Any, Any]:
        if isinstance(value, Mapping):
            return value
        refuse(1, f"{where} must be a dictionary, not {values.shown(value)}.", f"Write {where} = {example}.")
        return {}

    given = mapping(getattr(django_settings, "LEASES", {}), "LEASES", '{"LIMITS": {"site": 3}}')
    known = ["LIMITS", *DURATIONS]
    for key in sorted(given.keys() - known, key=str):
        hint = suggest(str(key), known) or f"The keys are {', '.join(known)}. A scope's limit goes in LIMITS."
        refuse(2, f"LEASES has the unknown key {values.shown(key)}.", hint.strip())

    limits = {}
    for scope, limit in mapping(given.get("LIMITS", {"site": 3}), "LEASES['LIMITS']", '{"site": 3}').items():
        try:
            limits[values.name(scope, "scope")] = Limit.parse(limit)
        except InvalidInput as error:
            hint = 'Write 3, "50/m", {"slots": 3, "rate": "50/m"}, or None for no limit.'
            refuse(3, f"LEASES['LIMITS'][{values.shown(scope)}]: {error}", hint)

    durations = {}
    for key, (default, least) in DURATIONS.items():
        durations[key.lower()] = float(default)
        try:
            durations[key.lower()] = values.seconds(given.get(key, default), key, least)
        except InvalidInput as error:
            refuse(4, f"LEASES: {error}", f'Write "{key}": {default}, or leave it out.')

    patterns = sorted((scope for scope in limits if "*" in scope), key=lambda p: -len(p.replace("*", "")))
    # Only * is special: the brackets take the meaning from fnmatch's ? and [.
    compiled = {p: re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", p))) for p in patterns}
    return Settings(limits, compiled, **durations), errors


@cache
def settings() -> Settings:
    found, errors = read()
    if errors:
        raise ImproperlyConfigured(f"{errors[0].msg} {errors[0].hint}")
    return found


@lru_cache(4096)
def entries(scope: str) -> tuple[str, ...]:
    """The keys of `LIMITS` that match a scope. The first one gives its limit."""
    found = settings()
    exact = [scope] if scope in found.limits else []
    return (
        *exact,
        *(key for key, pattern in found.patterns.items() if key != scope and pattern.match(scope)),
    )


def declared(scope: object) -> str:
    """Checks that this is the name of a scope which `LIMITS` declares."""
    name = values.name(scope, "scope")
    if not entries(name):
        raise InvalidInput(f"The scope {name!r} is not declared. {how_to_declare(name)}", "scope")
    return name


def how_to_declare(key: str) -> str:
    hint = f"To declare it, add {key!r}: 1, or a pattern that matches it, to LEASES['LIMITS']."
    # "provder:openai" is close to "provider:*" only once the pattern has been filled in.
    near = [entry.replace("*", key.rpartition(":")[2]) if ":" in key else entry for entry in settings().limits]
    return f"{suggest(key, near)} {hint}".strip()


def suggest(word: str, known: Iterable[str]) -> str:
    folded = {name.lower(): name for name in known}
    close = get_close_matches(word[: values.MAX_NAME].lower(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "LEASES":
        settings.cache_clear()
        entries.cache_clear()
