"""`@action`, and the `django.tasks.Task` that it makes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Concatenate, Literal, Protocol, Self, TypedDict, Unpack, overload

from asgiref.sync import sync_to_async
from django.tasks import Task
from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY
from django.tasks.exceptions import InvalidTask
from django.utils.module_loading import import_string

from django_leases import conf, engine, values
from django_leases.calls import Call
from django_leases.declare import registry
from django_leases.declare.plan import Plan
from django_leases.exceptions import InvalidArguments, InvalidInput

# The backend of `@action`, which needs no entry in TASKS.
OWN_BACKEND = "django_leases"

type Duration = timedelta | float | str
type ScopeList = str | Sequence[str] | Mapping[str, int | str]
type Scopes = ScopeList | Callable[..., ScopeList]

if TYPE_CHECKING:
    from django.tasks import Task as TypedTask
else:

    class TypedTask[**P, R](Task):
        """Only the stubs of Django's class are generic."""


type BaseTask = Task[..., Any]


class _Options(TypedDict, total=False):
    retries: int
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    max_crashes: int
    timeout: Duration | None
    backoff_base: Duration | Callable[..., Duration] | None
    backoff_cap: Duration | Callable[..., Duration] | None
    unique: str | None
    rest: bool
    priority: int
    queue_name: str


class Options(_Options, total=False):
    takes_context: bool


@dataclass(frozen=True, kw_only=True, init=False, repr=False)
class LeaseTask[**P = ..., R = Any](TypedTask[P, R]):
    plan: Plan

    def __init__(self, *, func: Callable[..., Any], plan: Plan | None = None, **options: Any) -> None:
        """Takes `Task`'s fields and a `Plan`'s options. A copy, as from `using`, is handed the plan."""
        common = {field.name: options.pop(field.name) for field in fields(Task) if field.name in options}
        common["priority"] = values.count(common.get("priority", 0), "priority", TASK_MIN_PRIORITY, TASK_MAX_PRIORITY)
        super().__init__(func=func, **common)
        if plan is None:
            known = ["scopes", *Options.__optional_keys__]
            for option in options.keys() - known:
                raise InvalidInput(f"{self.module_path}: unknown option {option!r}.{conf.suggest(option, known)}")
            try:
                plan = Plan(func, self.takes_context, **options)
            except InvalidInput as error:
                raise InvalidInput(f"{self.module_path}: {error}", error.field) from None
            registry.tasks[plan.path] = self
        object.__setattr__(self, "plan", plan)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.module_path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.module_path, self.priority, self.queue_name, self.run_after, self.backend)

    def get_backend(self) -> Any:
        return _own_backend() if self.backend == OWN_BACKEND else super().get_backend()

    if TYPE_CHECKING:  # Django's stubs would lose `enqueue_many`

        def using(self, **changes: Any) -> Self: ...

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        run_after = values.to_moment(self.run_after) if self.run_after else None
        return self.plan.call(args, kwargs, self.queue_name, self.priority, run_after)

    def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> int:
        """Enqueues one action for each mapping of keyword arguments, all or none, and returns how many."""
        backend = self.get_backend()
        if isinstance(calls, Mapping | str):
            raise InvalidArguments("enqueue_many takes many mappings: write enqueue_many([{...}, {...}]).")
        if hasattr(backend, "enqueue_many"):
            return int(backend.enqueue_many(self, calls))
        return len([backend.enqueue(self, (), kwargs) for kwargs in calls])

    async def aenqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> int:
        return await sync_to_async(self.enqueue_many)(calls)


@cache
def _own_backend() -> Any:
    return import_string("django_leases.backend.LeaseBackend")(OWN_BACKEND, {})


def _unpickle(path: str, priority: int, queue_name: str, run_after: datetime | None, backend: str) -> Any:
    return import_string(path).using(priority=priority, queue_name=queue_name, run_after=run_after, backend=backend)


def as_lease_task(task: BaseTask) -> LeaseTask:
    """A task that was declared for another backend, as one of ours with the default options."""
    if isinstance(task, LeaseTask):
        return task
    if not isinstance(task, Task):
        raise InvalidTask(f"{values.shown(task)} is no action. Decorate it with @action.")
    known = registry.tasks.get(task.module_path)
    given = {field.name: getattr(task, field.name) for field in fields(Task)}
    if not isinstance(task.get_backend(), type(_own_backend())):
        given |= {"backend": OWN_BACKEND, "queue_name": engine.queue_for(task.queue_name)}
    return LeaseTask(**given, plan=known.plan if known and known.func is task.func else None)


class Decorator(Protocol):
    def __call__[**P, R](self, func: Callable[P, R], /) -> LeaseTask[P, R]: ...


class ContextDecorator(Protocol):
    def __call__[**P, R](self, func: Callable[Concatenate[Any, P], R], /) -> LeaseTask[P, R]: ...


@overload
def action(*, scopes: Scopes, takes_context: Literal[True], **options: Unpack[_Options]) -> ContextDecorator: ...
@overload
def action(*, scopes: Scopes, **options: Unpack[Options]) -> Decorator: ...
def action(function: None = None, /, *, scopes: Scopes | None = None, **options: Any) -> Any:
    """Makes a function an action: each call waits for a lease on `scopes`, and runs on a cluster."""
    if function is not None or scopes is None:
        raise InvalidArguments('@action needs scopes=: write @action(scopes=["site"]), or scopes=[] for none.')
    if "run_after" in options:
        raise InvalidArguments("run_after belongs to a call: write .using(run_after=...).enqueue().", "run_after")
    return lambda func: LeaseTask(func=func, backend=OWN_BACKEND, scopes=scopes, **options)
