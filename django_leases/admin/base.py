"""What every page shares: permissions, rendering, and the one view through which anything changes."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST, require_safe

from django_leases import db, values
from django_leases.admin.operations import OPERATIONS, Job
from django_leases.exceptions import InvalidInput
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

type View = Callable[..., HttpResponse]

# Control characters, those that reverse the text around them, and halves of surrogate pairs.
_UNSEEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def legible(text: str) -> str:
    return _UNSEEN.sub(lambda match: values.printable(match[0]), text)


class Page(TemplateResponse):
    """One of our pages. It spells out unseen characters, so a name that must come back travels in a URL."""

    def __init__(self, request: HttpRequest, site: admin.AdminSite, name: str, **context: Any) -> None:
        request.current_app = site.name
        shared = {**site.each_context(request), "subtitle": None, **permissions(request, site)}
        super().__init__(request, f"admin/django_leases/{name}.html", shared | context)

    @property
    def rendered_content(self) -> str:
        return legible(super().rendered_content)


def permissions(request: HttpRequest, site: admin.AdminSite) -> dict[str, dict[str, bool]]:
    models = [model for model in (Action, LeaseSlot, RoutineWatermark, Scope) if site.is_registered(model)]
    admins = {model.__name__.lower(): site.get_model_admin(model) for model in models}
    may_view = {name: each.has_view_or_change_permission(request) for name, each in admins.items()}
    return {
        "may_view": may_view | {"overview": all(map(may_view.get, ("action", "scope", "routinewatermark")))},
        "may_change": {name: each.has_change_permission(request) for name, each in admins.items()},
    }


class OperatedAdmin(ModelAdmin):
    """Has no form that saves a row. The permission to change a model is the permission to operate on it."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def listing(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def detail(self, request: HttpRequest, obj: Any) -> HttpResponse:
        raise NotImplementedError

    def more_pages(self) -> dict[str, View]:
        return {}

    def get_urls(self) -> list[URLPattern]:
        # In the request's transaction, a long operation would hold its locks to the end and could not be retried.
        operate = db.outside_requests(require_POST(self._operate))
        prefix, guard = f"django_leases_{self.opts.model_name}", self.admin_site.admin_view
        return [
            path("do/<slug:name>/", guard(operate), name=f"{prefix}_do"),
            *(
                path(f"{name}/", guard(self._reading(view)), name=f"{prefix}_{name}")
                for name, view in self.more_pages().items()
            ),
            *super().get_urls(),
        ]

    def _reading(self, view: View) -> View:
        def read(request: HttpRequest, *args: str) -> HttpResponse:
            if not self.has_view_or_change_permission(request):
                raise PermissionDenied
            return view(request, *args)

        return require_safe(read)

    def changelist_view(self, request: HttpRequest, extra_context: object = None) -> HttpResponse:
        return self._reading(self.listing)(request)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: object = None
    ) -> HttpResponse:
        return self._reading(self._detail)(request, object_id)

    def _detail(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if obj := self.get_object(request, object_id):
            return self.detail(request, obj)
        missing = _("There is no %(model)s with the id %(id)s. It may have been pruned or released.")
        self.tell(request, missing % {"model": self.opts.verbose_name, "id": object_id[:40]}, messages.WARNING)
        return HttpResponseRedirect(self.url(f"{self.opts.model_name}_changelist"))

    def _operate(self, request: HttpRequest, name: str) -> HttpResponse:
        if not (operation := OPERATIONS.get((self.model, name))):
            raise Http404
        user: Any = request.user
        if not (user.has_perm(operation.permission) if operation.permission else self.has_change_permission(request)):
            raise PermissionDenied
        back = request.POST.get("next", "")
        if not (back.startswith("/") and back.isprintable() and url_has_allowed_host_and_scheme(back, None)):
            back = self.url(f"{self.opts.model_name}_changelist")
        job = Job(self, request)
        try:
            if operation.question and "confirmed" not in request.POST:
                return self.page(request, "confirm", title=_("Are you sure?"), lines=operation.question(job), back=back)
            self.tell(request, operation.run(job), messages.WARNING if job.fell_short else messages.SUCCESS)
        except InvalidInput as error:
            self.tell(request, str(error), messages.ERROR)
        return HttpResponseRedirect(back)

    def tell(self, request: HttpRequest, message: str, level: int) -> None:
        # The admin capitalises a message, so none of ours starts with a name.
        self.message_user(request, legible(message), level)

    def url(self, name: str, *args: object, **query: str) -> str:
        return reverse(f"admin:django_leases_{name}", args=args, query=query, current_app=self.admin_site.name)

    def page(self, request: HttpRequest, name: str, **context: Any) -> Page:
        title = capfirst(self.opts.verbose_name_plural)
        return Page(request, self.admin_site, name, **{"title": title, "tab": self.opts.model_name, **context})
