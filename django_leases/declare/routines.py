"""`@routine`, and routines that are registered at run time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple, Unpack

from django.tasks import Task, TaskResult

from django_leases import values
from django_leases.declare import registry, triggers
from django_leases.declare.declaration import MISSED, Declaration
from django_leases.declare.tasks import (
    OWN_BACKEND,
    BaseTask,
    Duration,
    LeaseTask,
    Options,
    Scopes,
    as_lease_task,
)
from django_leases.exceptions import InvalidInput


class Recurrence(NamedTuple):
    name: str
    trigger: triggers.Trigger
    missed: str
    overlap: bool
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class Routine(LeaseTask):
    recurrence: Recurrence

    def __init__(self, *, recurrence: Recurrence, **options: Any) -> None:
        super().__init__(**options)
        object.__setattr__(self, "recurrence", recurrence)

    @property
    def name(self) -> str:
        return self.recurrence.name

    def declaration(self) -> Declaration:
        _, trigger, missed, overlap, args, kwargs = self.recurrence
        # Sorted, so that the same keywords in another order are the same declaration.
        call = self.prepare(args, dict(sorted(kwargs.items())))
        return Declaration(trigger, missed, overlap, call._replace(unique_key="", run_after=None))

    def ticks(self, after: datetime) -> Iterator[datetime]:
        """The tick times that are later than `after`."""
        trigger = self.recurrence.trigger
        return (datetime.fromtimestamp(tick, UTC) for tick in trigger.ticks(values.to_moment(after)))

    def run_now(self) -> TaskResult[..., Any]:
        """Enqueues one run besides the ticks. It does not move the next tick."""
        from django_leases import results

        return results.enqueue(self, self.recurrence.args, self.recurrence.kwargs, routine=self.name)

    def pause(self) -> None:
        """Stops the ticks until `resume`, across restarts."""
        from django_leases.protocol import registration

        registration.pause_routine(self.name)

    def resume(self) -> None:
        from django_leases.protocol import registration

        registration.resume_routine(self.name)


def _routine(
    task: LeaseTask, name: object, args: Any, kwargs: Any, missed: object, overlap: bool, *when: Any
) -> Routine:
    name = values.name(name, "name")
    try:
        if (policy := str(missed).strip().lower()) not in MISSED:
            raise InvalidInput(f"missed must be one of {', '.join(MISSED)}, not {values.shown(missed)}.", "missed")
        if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
            raise InvalidInput("args must be a list, and kwargs a mapping.", "arguments")
        if overlap not in (True, False):
            raise InvalidInput(f"overlap must be True or False, not {values.shown(overlap)}.", "overlap")
        task.plan.bind(args, kwargs)
        recurrence = Recurrence(name, triggers.parse(name, *when), policy, bool(overlap), args, kwargs)
    except InvalidInput as error:
        raise type(error)(f"Routine {name!r}: {error}", error.field) from None
    return Routine(recurrence=recurrence, **{field.name: getattr(task, field.name) for field in fields(LeaseTask)})


def routine(
    function: None = None,
    /,
    *,
    every: Duration | None = None,
    cron: str | None = None,
    timezone: str | tzinfo | None = None,
    name: str | None = None,
    missed: str = "once",
    overlap: bool = False,
    stagger: bool = True,
    scopes: Scopes = (),
    **options: Unpack[Options],
) -> Callable[[Callable[..., Any]], Routine]:
    """Makes a function a routine. It is registered when a cluster starts."""
    if function is not None:
        raise InvalidInput('@routine needs a trigger: write @routine(every=300) or @routine(cron="0 6 * * *").')

    def declare(func: Callable[..., Any]) -> Routine:
        if isinstance(func, Task):
            advice = "Give @routine the options and drop the other decorator, or call register_routine."
            raise InvalidInput(f"{func.module_path} is an action already. {advice}")
        task = LeaseTask(func=func, backend=OWN_BACKEND, scopes=scopes, **options)
        own_name = task.module_path if name is None else name
        made = _routine(task, own_name, (), {}, missed, overlap, every, cron, timezone, stagger)
        if registry.routines.get(made.name, made).module_path != made.module_path:
            other = registry.routines[made.name].module_path
            raise InvalidInput(f"Two routines are named {made.name!r}: {other} and {made.module_path}.", "name")
        registry.tasks[made.module_path] = registry.routines[made.name] = made
        return made

    return declare


def register_routine(
    name: str,
    task: BaseTask,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    every: Duration | None = None,
    cron: str | None = None,
    timezone: str | tzinfo | None = None,
    missed: str = "once",
    overlap: bool = False,
    stagger: bool = True,
) -> Routine:
    """Makes an action recur until it is unregistered. Registering the same again changes nothing."""
    from django_leases.protocol import registration

    own = replace(as_lease_task(task), backend=OWN_BACKEND)
    made = _routine(own, name, args, {} if kwargs is None else kwargs, missed, overlap, every, cron, timezone, stagger)
    registration.register(made)
    return made
