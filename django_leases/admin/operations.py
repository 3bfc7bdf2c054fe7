"""What each button does: one call into `protocol`, an entry in the admin's log, and a sentence for the operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.contrib.admin import ModelAdmin
from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_leases import values
from django_leases.exceptions import InvalidInput
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope
from django_leases.protocol import chains, control, healing, registration, schedules
from django_leases.protocol.ledger import Ledger
from django_leases.status import why

MOST_SELECTED = 100


@dataclass(slots=True)
class Job:
    admin: ModelAdmin[Any]
    request: HttpRequest
    fell_short: bool = False  # it did less than was asked

    @property
    def target(self) -> str:
        return values.name(self.request.GET.get("target"), "target")

    @property
    def action_ids(self) -> list[str]:
        """The action whose button was pressed, or else those that are ticked."""
        ids = self.request.GET.getlist("target") or self.request.POST.getlist("selected")
        if not 0 < len(ids) <= MOST_SELECTED:
            raise InvalidInput(_("Select from 1 to %s actions first.") % MOST_SELECTED)
        return ids

    def log(self, obj: Model, message: str) -> str:
        self.admin.log_change(self.request, obj, message)
        return message

    def log_named(self, model: type[Any], name: str, message: str) -> str:
        """A scope needs no row, and a chain may outlive its routine's."""
        return self.log(model.objects.filter(name=name).first() or model(name=name), message)


class Operation(NamedTuple):
    run: Callable[[Job], str]
    question: Callable[[Job], list[str]] | None = None  # for what cannot be undone
    permission: str = ""  # instead of the permission to change the model


def set_limit(job: Job) -> str:
    control.set_limit(job.target, job.request.POST.get("limit", ""))
    return _log_limit(job, _("Set the limit of %(scope)s to %(limit)s, until it is reset."))


def reset_limit(job: Job) -> str:
    control.reset_limit(job.target)
    return _log_limit(job, _("Reset the limit of %(scope)s. It is now %(limit)s."))


def _log_limit(job: Job, message: str) -> str:
    limit = Ledger.read([job.target])[job.target].limit
    return job.log_named(Scope, job.target, message % {"scope": job.target, "limit": limit})


def pause(job: Job) -> str:
    control.pause(job.target)
    return job.log_named(Scope, job.target, _("Paused %s. What is running goes on.") % job.target)


def resume(job: Job) -> str:
    control.resume(job.target)
    job.fell_short = Ledger.read([job.target])[job.target].paused
    message = _("Resumed %s, but a pattern that matches it is still paused.") if job.fell_short else _("Resumed %s.")
    return job.log_named(Scope, job.target, message % job.target)


def cancel(job: Job) -> str:
    number, rest = _each_action(job, control.cancel, _("Cancelled."))
    return ngettext("Cancelled %s action.", "Cancelled %s actions.", number) % number + rest


def retry(job: Job) -> str:
    number, rest = _each_action(job, control.retry, _("Put back in line."))
    return ngettext("Put %s action back in line.", "Put %s actions back in line.", number) % number + rest


def _each_action(job: Job, change: Callable[[int], int], message: str) -> tuple[int, str]:
    """How many were changed, and why the first of the others was not."""
    number, refusals = 0, []
    for action_id in job.action_ids:
        try:
            action = control.get(action_id)
            if change(action.pk):
                number += 1
                job.log(action, message)
            else:
                cause = why.explain([control.get(action.pk)])[0].sentence.rstrip(".")
                refusals.append(_("Action %(id)s is unchanged: %(cause)s.") % {"id": action.pk, "cause": cause})
        except InvalidInput as error:
            refusals.append(str(error))
    job.fell_short = bool(refusals)
    return number, f" {refusals[0]}" if refusals else ""


def cancel_scope(job: Job) -> str:
    facts = {"number": control.cancel(scope=job.target), "scope": job.target}
    return job.log_named(Scope, job.target, _("Cancelled the actions that need %(scope)s: %(number)s.") % facts)


def retry_scope(job: Job) -> str:
    facts = {"number": control.retry(scope=job.target), "scope": job.target}
    return job.log_named(Scope, job.target, _("Retried the failed actions that need %(scope)s: %(number)s.") % facts)


def revoke(job: Job) -> str:
    token = values.count(job.target, "token", most=values.MAX_ID)
    holder = Action.with_callers.filter(expires_at__isnull=False, token=token).first()
    control.revoke(token)
    message = _("Revoked the lease %s. Its slots return when its holder has stopped, or when it expires.")
    return job.log(holder or Action(), message % token)


def run_now(job: Job) -> str:
    facts = {"id": registration.run_now(job.target), "name": job.target}
    return job.log_named(RoutineWatermark, job.target, _("Enqueued %(name)s as action %(id)s.") % facts)


def pause_routine(job: Job) -> str:
    registration.pause_routine(job.target)
    return job.log_named(RoutineWatermark, job.target, _("Paused %s.") % job.target)


def resume_routine(job: Job) -> str:
    registration.resume_routine(job.target)
    return job.log_named(RoutineWatermark, job.target, _("Resumed %s.") % job.target)


def collapse(job: Job) -> str:
    facts = {"name": job.target, "ids": ", ".join(map(str, chains.collapse(job.target)))}
    if not facts["ids"]:
        job.fell_short = True
        return _("There is no duplicate chain of %(name)s any more.") % facts
    return job.log_named(RoutineWatermark, job.target, _("Collapsed %(name)s, ending the chains at %(ids)s.") % facts)


def _changes(report: healing.Report) -> list[str]:
    kinds = {
        _("Declared"): report.declared,
        _("Restored"): report.restored,
        _("Collapsed"): list(report.collapsed),
        _("Cannot tick"): [f"{name} ({cause})" for name, cause in report.broken.items()],
    }
    lines = [f"{kind} ({len(names)}): {', '.join(names[:10])}." for kind, names in kinds.items() if names]
    return lines or [_("Nothing to change.")]


def preview_reconcile(job: Job) -> list[str]:
    intro = _("Reconciling registers the routines that are new in this server's code, and mends every chain:")
    return [intro, *_changes(registration.reconcile(dry_run=True))]


def reconcile(job: Job) -> str:
    report = registration.reconcile()
    job.fell_short = bool(report.broken)
    return job.log_named(RoutineWatermark, _("All routines"), " ".join([_("Reconciled."), *_changes(report)]))


def collapse_schedules(job: Job) -> str:
    kept = values.count(job.target, "id", most=values.MAX_ID)
    before = [schedule for group in schedules.duplicates() for schedule in group]
    deleted = set(schedules.collapse([kept]))
    if not deleted:
        raise InvalidInput(_("Those schedules have changed since the page was drawn. Nothing was deleted."))
    gone: Any = [schedule for schedule in before if schedule.pk in deleted]
    job.admin.log_deletions(job.request, gone)
    return _("Kept the schedule %(kept)s, and deleted its duplicates: %(number)s.") % {
        "kept": kept,
        "number": len(gone),
    }


OPERATIONS: dict[tuple[type[Model], str], Operation] = {
    (Scope, "limit"): Operation(set_limit),
    (Scope, "reset"): Operation(reset_limit),
    (Scope, "pause"): Operation(pause),
    (Scope, "resume"): Operation(resume),
    (Action, "cancel"): Operation(cancel),
    (Action, "retry"): Operation(retry),
    (Action, "cancel-scope"): Operation(
        cancel_scope,
        lambda job: [_("Every unfinished action that needs %s will be cancelled, running ones too.") % job.target],
    ),
    (Action, "retry-scope"): Operation(
        retry_scope, lambda job: [_("Every failed action that needs %s will run again.") % job.target]
    ),
    (LeaseSlot, "revoke"): Operation(
        revoke, lambda job: [_("The holder of the lease %s will lose all of its slots, and must stop.") % job.target]
    ),
    (RoutineWatermark, "run"): Operation(run_now),
    (RoutineWatermark, "pause"): Operation(pause_routine),
    (RoutineWatermark, "resume"): Operation(resume_routine),
    (RoutineWatermark, "collapse"): Operation(collapse),
    (RoutineWatermark, "reconcile"): Operation(reconcile, preview_reconcile),
    (RoutineWatermark, "collapse-schedules"): Operation(
        collapse_schedules,
        lambda job: [_("The duplicates of django-q2's schedule %s will be deleted for good.") % job.target],
        "django_q.delete_schedule",
    ),
}
