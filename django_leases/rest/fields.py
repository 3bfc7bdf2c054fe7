"""What requests may say. Each value is read by the function that reads it for the Python API."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY
from rest_framework import serializers

from django_leases import conf, values
from django_leases.exceptions import InvalidInput


class Parsed(serializers.Field[Any, Any, Any, Any]):
    """A value that `parse(value, field)` reads, and that the JSON Schema in `shape` describes."""

    def __init__(self, parse: Callable[[Any, str], Any], shape: dict[str, Any], about: str, **options: Any) -> None:
        super().__init__(help_text=about, **options)
        self.parse, self.shape = parse, shape

    def to_internal_value(self, data: Any) -> Any:
        try:
            return self.parse(data, str(self.field_name))
        except InvalidInput as error:
            raise serializers.ValidationError(str(error)) from None

    def to_representation(self, value: Any) -> Any:
        return value


class Input(serializers.Serializer[Any]):
    # No docstring: the schema would repeat it for each body.

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> dict[str, Any]:
        """A misspelt field is an error, since its default might do harm. A null is as if it were left out."""
        known = cls._declared_fields
        cls._refuse(name for name in body if name not in known)
        return cls._read({name: v for name, v in body.items() if v is not None or known[name].allow_null})

    @classmethod
    def from_query(cls, query: Mapping[str, Any]) -> dict[str, Any]:
        """Other parameters are let through, since the project's authentication may be using them."""
        known = cls._declared_fields
        cls._refuse(name for name in query if name not in known and conf.suggest(name[:50].lower(), known))
        return cls._read({name: query[name] for name in known if query.get(name)})

    @classmethod
    def _refuse(cls, unknown: Iterable[str]) -> None:
        if (name := next(iter(unknown), None)) is not None:
            known = cls._declared_fields
            hint = conf.suggest(name[:50].lower(), known) or f" The fields are: {', '.join(known)}."
            raise serializers.ValidationError({name[:50]: [f"There is no such field.{hint}"]})

    @classmethod
    def _read(cls, data: dict[str, Any]) -> dict[str, Any]:
        given = cls(data=data)
        given.is_valid(raise_exception=True)
        return dict(given.validated_data)


def name(about: str, **options: Any) -> Parsed:
    return Parsed(values.name, {"type": "string", "minLength": 1, "maxLength": values.MAX_NAME}, about, **options)


def scope(about: str, **options: Any) -> Parsed:
    """The name of a declared scope."""
    return Parsed(lambda value, field: conf.declared(value), name(about).shape, about, **options)


def count(about: str, least: int, most: int, **options: Any) -> Parsed:
    shape = {"type": "integer", "minimum": least, "maximum": most}
    return Parsed(partial(values.count, least=least, most=most), shape, about, **options)


def _word(value: object) -> str:
    return str(value).strip().lower() if isinstance(value, str | int) else ""


def choice(about: str, choices: list[str], **options: Any) -> Parsed:
    def parse(value: object, field: str) -> str:
        if (word := _word(value)) not in choices:
            raise InvalidInput(f"{field} must be one of {', '.join(choices)}, not {values.shown(value)}.")
        return word

    return Parsed(parse, {"type": "string", "enum": choices}, about, **options)


def flag(about: str, **options: Any) -> Parsed:
    def parse(value: object, field: str) -> bool:
        words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
        if (truth := words.get(_word(value))) is None:
            raise InvalidInput(f"{field} must be true or false, not {values.shown(value)}.")
        return truth

    return Parsed(parse, {"type": "boolean"}, about, **options)


def priority(**options: Any) -> Parsed:
    return count("Higher goes first.", TASK_MIN_PRIORITY, TASK_MAX_PRIORITY, **options)
