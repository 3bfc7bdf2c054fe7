"""An action's options, checked once when it is declared."""

from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from typing import Any

from django_leases import calls, conf, engine, values
from django_leases.calls import Call
from django_leases.declare import templates
from django_leases.declare.templates import Arguments
from django_leases.exceptions import InvalidArguments, InvalidInput


class Plan:
    def __init__(
        self,
        func: Callable[..., Any],
        takes_context: bool,
        *,
        scopes: object = (),
        retries: object = 0,
        retry_on: Any = Exception,
        max_crashes: object = 2,
        timeout: object = None,
        backoff_base: object = None,
        backoff_cap: object = None,
        unique: object = None,
        rest: bool = False,
    ) -> None:
        self.path = values.name(f"{func.__module__}.{func.__qualname__}", "The function's path")
        if isgeneratorfunction(func) or isasyncgenfunction(func):
            raise InvalidInput("A generator cannot be an action: calling it would run nothing.")
        whole = signature(func, annotation_format=Format.STRING)
        self.signature = whole.replace(parameters=[*whole.parameters.values()][takes_context:])
        self.is_async = iscoroutinefunction(func)
        self.scopes = templates.Scopes(scopes, self.signature)
        self.retries = values.count(retries, "retries", least=0)
        self.retry_on = tuple(retry_on) if isinstance(retry_on, list | tuple | set) else (retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.retry_on):
            raise InvalidInput(f"retry_on must be exception classes, not {values.shown(retry_on)}.", "retry_on")
        self.max_crashes = values.count(max_crashes, "max_crashes", least=0)
        self.timeout = None if timeout is None else values.seconds(timeout, "timeout", least=0.001)
        self._base = self._duration(backoff_base, "backoff_base")
        self._cap = self._duration(backoff_cap, "backoff_cap")
        self.unique = None if unique is None else templates.check_template(unique, self.signature, "unique")
        self.rest = bool(rest)
        # What a call of each shape leaves to its defaults. Binding a signature is slow, and shapes are few.
        self._shapes: dict[tuple[Any, ...], dict[str, Any]] = {}
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]

    def _duration(self, option: object, field: str) -> Callable[[Arguments], float]:
        if option is None:
            return lambda arguments: getattr(conf.settings(), field)
        if callable(option):
            function = templates.of_arguments(option, self.signature, field)
            return lambda arguments: values.seconds(function(arguments), field)
        fixed = values.seconds(option, field)
        return lambda arguments: fixed

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        shape = (len(args), *kwargs)
        if (defaults := self._shapes.get(shape)) is None:
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidArguments(f"{self.path}{self.signature}: {error}.", "arguments") from None
            defaults = {name: p.default for name, p in self.signature.parameters.items() if p.default is not p.empty}
            if len(self._shapes) < 100:
                self._shapes[shape] = defaults
        return Arguments(args, kwargs, {**defaults, **dict(zip(self._positional, args, strict=False)), **kwargs})

    def call(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        queue_name: str,
        priority: int,
        run_after: float | None,
    ) -> Call:
        arguments = self.bind(args, kwargs)
        try:
            stored = values.to_json([args, kwargs], "arguments")
        except InvalidInput as error:
            raise InvalidArguments(f"{self.path}: {error}", "arguments") from None
        key = values.name(templates.fill(self.unique, arguments), "unique") if self.unique else ""
        line, amounts = calls.place(engine.queue_for(queue_name), self.scopes.needs(arguments))
        return Call(self.path, stored, line, amounts, -int(priority), self.max_crashes, key, run_after)

    def backoff(self, args: Sequence[Any], kwargs: Mapping[str, Any], earlier: int) -> float:
        """The delay after `earlier` delays: the base, doubled each time up to the cap."""
        arguments = self.bind(args, kwargs)
        return min(self._cap(arguments), self._base(arguments) * 2.0 ** min(earlier, 200))
