"""Options that depend on a call's arguments: templates such as "tenant:{tenant}", and functions."""

import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature, signature
from itertools import islice
from string import Formatter
from typing import Any, NamedTuple

from django_leases import conf, values
from django_leases.exceptions import InvalidArguments, InvalidInput
from django_leases.lines import Needs

MAX_SCOPES = 32
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Arguments(NamedTuple):
    args: Any
    kwargs: Any
    named: dict[str, Any]  # all of them by name, defaults included


def check_template(template: object, of: Signature, field: str) -> str:
    """Checks that each of the template's fields is a parameter."""
    text = values.name(template, field)
    try:
        names = [name for _, name, _, _ in Formatter().parse(text) if name is not None]
    except ValueError as error:
        raise InvalidInput(f"The template {text!r} in {field} cannot be read: {error}.", field) from None
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in of.parameters.values())
    for name in names:
        root = re.split(r"[.\[]", name)[0]
        if not root.isidentifier() or (root not in of.parameters and not takes_any):
            raise InvalidInput(
                f"The template {text!r} in {field} names {{{name}}}, which is no parameter of the function."
                f"{conf.suggest(root, of.parameters)} Its parameters are: {', '.join(of.parameters) or 'none'}.",
                field,
            )
    return text


def fill(template: str, arguments: Arguments) -> str:
    try:
        return template.format_map(arguments.named)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        message = f"The template {template!r} cannot be filled from these arguments: {error!r}."
        raise InvalidArguments(message, "arguments") from None


def of_arguments(function: Callable[..., Any], of: Signature, field: str) -> Callable[[Arguments], Any]:
    """A function gets the arguments that it names, or, if it has names of its own, all of them in order."""
    parameters = signature(function, annotation_format=Format.STRING).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    plain = [name for name, parameter in of.parameters.items() if parameter.kind not in _STARRED]
    names = [p.name for p in parameters if p.kind not in _STARRED and (p.name in plain or p.default is p.empty)]
    strangers = [name for name in names if name not in plain]
    if not strangers and not kinds & {Parameter.VAR_POSITIONAL, Parameter.POSITIONAL_ONLY}:
        if Parameter.VAR_KEYWORD in kinds:
            return lambda arguments: function(**arguments.named)
        return lambda arguments: function(**{name: arguments.named[name] for name in names})
    if kinds & {*_STARRED} or len(plain) < len(of.parameters):
        return lambda arguments: function(*arguments.args, **arguments.kwargs)
    if len(names) <= len(plain) <= len(parameters) and Parameter.KEYWORD_ONLY not in kinds:
        return lambda arguments: function(*(arguments.named[name] for name in plain))
    hint = conf.suggest(strangers[0], plain) if strangers else ""
    raise InvalidInput(f"The function for {field} takes {names}, but the action has {plain}.{hint}", field)


def amounts_of(scopes: object) -> dict[Any, Any]:
    """Scopes as a mapping to amounts, however they were given."""
    if isinstance(scopes, str):
        return {scopes: 1}
    if not isinstance(scopes, Iterable):
        raise InvalidInput(f"scopes must be a list, or a mapping to amounts, not {values.shown(scopes)}.", "scopes")
    if len(names := [*islice(scopes, MAX_SCOPES + 1)]) > MAX_SCOPES:
        raise InvalidInput(f"A lease may have {MAX_SCOPES} scopes at most.", "scopes")
    return dict(scopes) if isinstance(scopes, Mapping) else {values.name(scope, "scope"): 1 for scope in names}


def needs_of(scopes: object) -> Needs:
    """Checked needs, from names that are no templates."""
    return {conf.declared(scope): _amount(amount, scope) for scope, amount in amounts_of(scopes).items()}


def _amount(amount: object, scope: object) -> int:
    try:
        return values.count(amount, "amount")
    except InvalidInput as error:
        raise InvalidInput(f"For {values.shown(scope)}, the {error}", error.field) from None


class Scopes:
    """The `scopes` option."""

    def __init__(self, option: object, of: Signature) -> None:
        self.function = of_arguments(option, of, "scopes") if callable(option) else None
        self.adds_up = isinstance(option, Mapping)
        self.templates: dict[str, int | str] = {}
        for template, amount in ({} if self.function else amounts_of(option)).items():
            is_template = isinstance(amount, str) and "{" in amount
            checked = check_template(amount, of, "scopes") if is_template else _amount(amount, template)
            self.templates[check_template(template, of, "scopes")] = checked

    def needs(self, arguments: Arguments) -> Needs:
        if self.function:
            return needs_of(self.function(arguments))
        needs: Needs = {}
        for template, amount in self.templates.items():
            scope = conf.declared(fill(template, arguments))
            number = amount if isinstance(amount, int) else _amount(fill(amount, arguments), scope)
            needs[scope] = number + needs.get(scope, 0) * self.adds_up
        return needs
