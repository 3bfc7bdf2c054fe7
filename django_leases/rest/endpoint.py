"""Turns plain functions into views that need model permissions, and answer bad input with a 4xx."""

from annotationlib import get_annotations
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, ClassVar

from django.core.exceptions import PermissionDenied
from django.db import InterfaceError, OperationalError
from django.http import HttpResponseBase
from django.utils.module_loading import import_string
from django.views.decorators.cache import never_cache
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.throttling import BaseThrottle
from rest_framework.views import APIView

from django_leases import db
from django_leases.exceptions import InvalidInput, NotFound
from django_leases.rest import wire
from django_leases.rest.fields import Input
from django_leases.signals import logger

HAS_OPENAPI = find_spec("drf_spectacular") is not None


@dataclass(frozen=True, slots=True)
class Operation:
    """One method of one path. `run` takes the request and the input's fields, and returns the answer."""

    run: Callable[..., Any]
    permissions: tuple[str, ...]  # all of them; with none, any one of this app's
    takes: type[Input] | None = None
    status: int = 200
    refusals: Mapping[int, str] = field(default_factory=dict)  # those particular to it, for the schema
    throttled: bool = True

    @property
    def returns(self) -> Any:
        return get_annotations(self.run)["return"]


def operation(*permissions: str, **options: Any) -> Callable[[Callable[..., Any]], Operation]:
    named = tuple(name if "." in name else f"django_leases.{name}" for name in permissions)
    return lambda run: Operation(run, named, **options)


class Endpoint(APIView):
    """Of the project's REST_FRAMEWORK settings it follows only the authentication and the throttles."""

    operations: ClassVar[dict[str, Operation]] = {}
    parser_classes = [wire.Parser]
    renderer_classes = [wire.Renderer]
    content_negotiation_class = wire.AlwaysJson
    permission_classes = []
    metadata_class = versioning_class = None
    schema = import_string("django_leases.rest.openapi.Described")() if HAS_OPENAPI else None

    @property
    def operation(self) -> Operation | None:
        method = str(self.request.method).lower()
        return self.operations.get("get" if method == "head" else method)

    def get_authenticators(self) -> list[BaseAuthentication]:
        return [kind() for kind in api_settings.DEFAULT_AUTHENTICATION_CLASSES]

    def get_throttles(self) -> list[BaseThrottle]:
        kinds = api_settings.DEFAULT_THROTTLE_CLASSES if self.operation and self.operation.throttled else ()
        return [kind() for kind in kinds]

    def check_permissions(self, request: Request) -> None:
        user, needed = request.user, self.operation.permissions if self.operation else ()
        if not (user and user.is_authenticated):
            self.permission_denied(request, "This API needs an account.")
        if missing := [name for name in needed if not user.has_perm(name)]:
            self.permission_denied(request, f"This needs the permission {' and '.join(missing)}.")
        if not needed and not user.has_module_perms("django_leases"):
            self.permission_denied(request, "This needs one of the permissions of django_leases.")

    def answer(self, request: Request, *args: Any, **kwargs: Any) -> HttpResponseBase:
        assert self.operation
        # The project's prefix may capture values too. Ours are the ones that the function names.
        named = get_annotations(self.operation.run)
        given = {name: value for name, value in kwargs.items() if name in named}
        if takes := self.operation.takes:
            is_post = request.method == "POST"
            given |= takes.from_body(wire.body_of(request)) if is_post else takes.from_query(request.query_params)
        answer = self.operation.run(request, **given)
        return answer if isinstance(answer, HttpResponseBase) else Response(answer, self.operation.status)

    def get_exception_handler(self) -> Callable[..., Response | None]:
        return _refuse


def _refuse(error: Exception, context: object) -> Response | None:
    """Unlike DRF's handler it rolls nothing back, since these views never run in a request's transaction."""
    if isinstance(error, InvalidInput):
        error = wire.Refusal(404 if isinstance(error, NotFound) else 400, str(error), error.field or "body")
    elif isinstance(error, PermissionDenied):
        error = exceptions.PermissionDenied()
    elif isinstance(error, exceptions.UnsupportedMediaType):
        error = wire.Refusal(415, "Send JSON, with the header Content-Type: application/json.", "body")
    elif isinstance(error, OperationalError | InterfaceError):
        logger.error("The database failed during a REST request.", exc_info=error)
        error = wire.Refusal(503, "The database is not answering.", wait=1)
    if not isinstance(error, exceptions.APIException):
        return None
    headers = {"WWW-Authenticate": getattr(error, "auth_header", None), "Retry-After": getattr(error, "wait", None)}
    body = error.detail if isinstance(error.detail, dict) else {"detail": error.detail}
    return Response(body, error.status_code, headers={name: str(value) for name, value in headers.items() if value})


def endpoint(**operations: Operation) -> Callable[..., HttpResponseBase]:
    """A view with these operations as its methods: `endpoint(get=..., post=...)`."""
    members = {"operations": operations, **dict.fromkeys(operations, Endpoint.answer)}
    kind: type[Endpoint] = type("Endpoint", (Endpoint,), members)
    # Transitions commit by themselves, so that a lease is seen at once and no lock lasts as long as a request.
    return db.outside_requests(never_cache(kind.as_view()))
