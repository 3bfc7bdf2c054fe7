"""The tables. Only `django_leases.protocol` changes them.

Times are seconds since 1970 on the database's clock, so no host's clock and no time zone can move them.
"""

import json
from typing import Any, ClassVar, Self

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models
from django.db.models import Q
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan
from django.utils.translation import gettext_lazy as _

from django_leases import db, lines
from django_leases.db.fields import NameField, PartialIndex, UniqueUnlessNull
from django_leases.values import MAX_NAME, SEPARATOR

if not apps.is_installed("django_leases"):
    raise ImproperlyConfigured('Add "django_leases" to INSTALLED_APPS, and run python manage.py migrate.')

LINE_NAME = lines.MAX_NAME + 40


def starts_as(value: object) -> dict[str, Any]:
    """A default for the ORM and for the database, whose own inserts name few columns."""
    return {"default": value, "db_default": value}


class Primary[M: models.Model](models.Manager[M]):
    """Reads from the database that we write to: a replica's past is no basis for a transition."""

    def __init__(self, condition: Q | None = None) -> None:
        super().__init__()
        self._condition = condition or Q()

    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().using(self._db or db.alias()).filter(self._condition)


class State(models.TextChoices):
    SCHEDULED = "scheduled", _("scheduled")
    WAITING = "waiting", _("waiting")
    DEFERRED = "deferred", _("deferred")
    RUNNING = "running", _("running")
    SUCCEEDED = "succeeded", _("succeeded")
    FAILED = "failed", _("failed")
    CANCELLED = "cancelled", _("cancelled")


WAITERS = [State.WAITING, State.DEFERRED]
PENDING = [State.SCHEDULED, *WAITERS]
FINISHED = [State.SUCCEEDED, State.FAILED, State.CANCELLED]
# An action's columns that may hold a megabyte each. Lists leave them out.
BULKY = ["arguments", "history", "result"]


class Stop(models.TextChoices):
    """Why a running body has been asked to stop."""

    CANCEL = "cancel", _("cancelled")
    REVOKE = "revoke", _("revoked")


def needing(scope: str) -> GreaterThan:
    """A filter for the actions that need a scope. SQLite's LIKE would ignore letter case."""
    return GreaterThan(StrIndex("line", models.Value(f"{SEPARATOR}{scope}{SEPARATOR}")), 0)


def attempts_in(history: str) -> list[dict[str, Any]]:
    """The latest attempts that did not succeed: outcome, holder, started, ended, error and traceback."""
    try:
        return [dict(attempt) for attempt in json.loads(history)] if history else []
    except TypeError, ValueError:
        return []


class Action(models.Model):
    """One durable call of a function. A caller of `lease()` has a row too, with no `func`, while it lasts."""

    func = NameField(_("function"), max_length=255)
    arguments = models.TextField()  # JSON: [args, kwargs]
    line = NameField(max_length=LINE_NAME)
    amounts = models.TextField(blank=True, **starts_as(""))
    tier = models.SmallIntegerField(**starts_as(0))  # minus the priority: indexes ascend
    max_crashes = models.IntegerField(**starts_as(2))
    unique_key = NameField(max_length=MAX_NAME, blank=True, **starts_as(""))
    unique_lock = NameField(max_length=64, null=True, blank=True)  # func and key, hashed, while unfinished

    state = NameField(_("state"), max_length=9, choices=State)
    generation = models.IntegerField(_("generation"), **starts_as(0))
    enqueued_at = models.FloatField()
    run_after = models.FloatField(null=True, blank=True)
    since = models.FloatField()  # when it became due, or, once finished, when it finished
    admit_at = models.FloatField(null=True, blank=True)  # when its line must be told of it
    stranded = models.BooleanField(_("stranded"), **starts_as(False))

    token = models.BigIntegerField(null=True, blank=True)
    holder = NameField(_("holder"), max_length=255, blank=True, **starts_as(""))
    started_at = models.FloatField(null=True, blank=True)  # of the latest attempt
    expires_at = models.FloatField(null=True, blank=True)
    stop = NameField(max_length=6, choices=Stop, blank=True, **starts_as(""))

    failures = models.IntegerField(**starts_as(0))
    crashes = models.IntegerField(**starts_as(0))
    deferrals = models.IntegerField(**starts_as(0))
    history = models.TextField(blank=True, **starts_as(""))  # JSON: the attempts that did not succeed
    note = models.TextField(blank=True, **starts_as(""))  # why it is deferred, failed or cancelled
    result = models.TextField(blank=True, **starts_as(""))  # JSON

    routine = NameField(_("routine"), max_length=MAX_NAME, blank=True, **starts_as(""))
    chain = models.BigIntegerField(null=True, blank=True)  # the id of its chain's first tick
    tick_at = models.FloatField(null=True, blank=True)
    tip = models.BooleanField(**starts_as(False))  # its chain goes on from here: it owes a successor

    objects: ClassVar[Primary[Self]] = Primary(~Q(func=""))
    with_callers: ClassVar[Primary[Self]] = Primary()

    class Meta:
        verbose_name, verbose_name_plural = _("action"), _("actions")
        indexes = [
            PartialIndex(
                name="leases_in_line",
                fields=["state", "line", "tier", "id", "since"],
                condition=Q(state="waiting"),
            ),
            PartialIndex(name="leases_arrivals", fields=["admit_at"], condition=Q(admit_at__isnull=False)),
            PartialIndex(name="leases_expiring", fields=["expires_at"], condition=Q(expires_at__isnull=False)),
            PartialIndex(name="leases_tips", fields=["tip", "routine"], condition=Q(tip=True)),
            models.Index(name="leases_by_state", fields=["state", "since", "id"]),
        ]
        constraints = [
            UniqueUnlessNull(name="leases_unique_while_unfinished", fields=["unique_lock"]),
            models.CheckConstraint(
                name="leases_possible_state",
                condition=Q(state="running", token__isnull=False, expires_at__isnull=False)
                | Q(token__isnull=True)
                & (
                    Q(state="waiting")
                    | Q(state__in=["scheduled", "deferred"], admit_at__isnull=False)
                    | Q(state__in=["succeeded", "failed", "cancelled"], unique_lock__isnull=True)
                ),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.func or 'lease()'} #{self.pk}"

    @property
    def priority(self) -> int:
        return -int(self.tier)

    @property
    def queue(self) -> str:
        return lines.queue_of(self.line)

    @property
    def scopes(self) -> tuple[str, ...]:
        return lines.scopes_of(self.line)

    @property
    def needs(self) -> lines.Needs:
        try:
            return lines.needs_of(self.line, self.amounts)
        except ValueError:
            return lines.needs_of(self.line, "")

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return attempts_in(self.history)


class Scope(models.Model):
    """What operators and cooldowns have set for a scope or a pattern. A scope needs no row to be limited."""

    name = NameField(_("name"), max_length=MAX_NAME, unique=True)
    override = NameField(max_length=100, blank=True, **starts_as(""))  # JSON: a limit that beats the setting
    paused = models.BooleanField(_("paused"), **starts_as(False))
    cooldown_until = models.FloatField(**starts_as(0))

    objects: ClassVar[Primary[Self]] = Primary()

    class Meta:
        verbose_name, verbose_name_plural = _("scope"), _("scopes")

    def __str__(self) -> str:
        return str(self.name)


class LeaseSlot(models.Model):
    """The slots that one lease has in one scope."""

    scope = NameField(_("scope"), max_length=MAX_NAME)
    amount = models.IntegerField(_("amount"))
    token = models.BigIntegerField(_("token"))
    # No constraint or index: they would slow each hand-off, and this table is only as large as the limits.
    action = models.ForeignKey(Action, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    # Where its line stood when it was granted. It tells whom this lease has overtaken.
    tier = models.SmallIntegerField()
    turn = models.BigIntegerField()

    objects: ClassVar[Primary[Self]] = Primary()

    class Meta:
        verbose_name, verbose_name_plural = _("lease slot"), _("lease slots")
        constraints = [models.UniqueConstraint(name="leases_slot_once", fields=["scope", "token"])]

    def __str__(self) -> str:
        return f"{self.scope} #{self.token}"


class RoutineWatermark(models.Model):
    """A routine: its declaration, and the fence for its chain."""

    name = NameField(_("name"), max_length=MAX_NAME, unique=True)
    declaration = models.TextField()  # JSON: the trigger, the policies and the call
    in_code = models.BooleanField(default=False)
    declared_at = models.FloatField(default=0)  # when the process that last changed it had started
    retired = models.BooleanField(default=False)  # kept for a while, so that older code cannot bring it back
    paused = models.BooleanField(_("paused"), default=False)
    generation = models.IntegerField(_("generation"), default=0)
    watermark = models.BigIntegerField(_("watermark"), default=0)
    last_tick = models.FloatField(null=True, blank=True)
    last_action = models.BigIntegerField(null=True, blank=True)  # the action that ran the last tick

    objects: ClassVar[Primary[Self]] = Primary(Q(retired=False))
    with_retired: ClassVar[Primary[Self]] = Primary()

    class Meta:
        verbose_name, verbose_name_plural = _("routine"), _("routines")

    def __str__(self) -> str:
        return str(self.name)


class Bookkeeping(models.Model):
    """A table that users never open."""

    objects: ClassVar[Primary[Any]] = Primary()

    class Meta:
        abstract = True
        default_permissions = ()


class Turnstile(Bookkeeping):
    """One row. Whoever holds its lock may grant leases and move lines."""

    id = models.IntegerField(primary_key=True)
    token = models.BigIntegerField()
    previous = models.BigIntegerField(**starts_as(0))  # the token of whoever passed before
    skew = models.FloatField(**starts_as(0))  # how far a test has moved time on


class Lane(Bookkeeping):
    """The lines that have some busy scopes in common. When one of those is full, all are passed over."""

    id = models.BigIntegerField(primary_key=True)  # a hash of the name
    name = NameField(max_length=LINE_NAME)


class Line(Bookkeeping):
    """Where the waiters that need the same scopes stand. Only its head competes."""

    name = NameField(max_length=LINE_NAME, primary_key=True)
    lane = models.BigIntegerField()
    head = models.BigIntegerField()
    tier = models.SmallIntegerField()
    turn = models.BigIntegerField()  # when it arrived or was last served, in microseconds
    opener = models.BigIntegerField()  # its first action: it orders the lines that arrived together
    streak = models.BigIntegerField(**starts_as(0))  # the token of its latest grant, if it would win again
    parked_on = NameField(max_length=MAX_NAME, **starts_as(""))  # out of the race until this scope has room
    wake_at = models.FloatField(null=True)

    class Meta(Bookkeeping.Meta):
        indexes = [
            models.Index(name="leases_line_order", fields=["parked_on", "lane", "tier", "turn", "opener"]),
            PartialIndex(name="leases_line_wake", fields=["wake_at"], condition=Q(wake_at__isnull=False)),
        ]


class Charge(Bookkeeping):
    """What was granted against a rate during a hundredth of its window."""

    scope = NameField(max_length=MAX_NAME)
    bucket = models.BigIntegerField()
    amount = models.BigIntegerField()
    expires_at = models.FloatField()

    class Meta(Bookkeeping.Meta):
        constraints = [models.UniqueConstraint(name="leases_charge_once", fields=["scope", "bucket"])]


class Bell(Bookkeeping):
    """How many doorbells a queue has not answered yet."""

    queue = NameField(max_length=MAX_NAME, primary_key=True)
    pending = models.IntegerField(**starts_as(0))
    rung_at = models.FloatField(**starts_as(0))


class Cluster(Bookkeeping):
    """A `qcluster`, as its keeper last reported it."""

    id = NameField(max_length=32, primary_key=True)
    queue = NameField(max_length=MAX_NAME)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    keeper_pid = models.IntegerField()
    workers = models.IntegerField()
    idle = models.IntegerField()
    deaf = models.BooleanField()
    started_at = models.FloatField()
    seen_at = models.FloatField()
    expires_at = models.FloatField()


class Sample(Bookkeeping):
    """A point on the overview's chart."""

    at = models.BigIntegerField(primary_key=True)
    running = models.IntegerField()
    waiting = models.BigIntegerField()
    scopes = models.JSONField()  # name: [held, slots, waiting], for the busiest
