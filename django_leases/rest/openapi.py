"""Describes the operations to drf-spectacular, from their annotations. Imported only where that is installed."""

from http import HTTPStatus
from inspect import getdoc
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin, get_type_hints, is_typeddict

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent, build_object_type, resolve_type_hint
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from django_leases.rest.fields import Parsed

if TYPE_CHECKING:
    from django_leases.rest.endpoint import Endpoint, Operation

# Our names share a schema with the project's own.
PREFIX = "Leases"
REFUSAL = {
    "type": "object",
    "description": "Either `detail`, or the messages for each field that was refused.",
    "properties": {"detail": {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}},
    "additionalProperties": {"type": "array", "items": {"type": "string"}},
}
REFUSALS = {
    400: "A field was refused.",
    401: "The credentials are missing or wrong.",
    403: "The credentials or the permission are missing.",
    503: "The database is not answering.",
}
OF_BODIES = {411: "The body came in chunks.", 413: "The body is too large.", 415: "The body is not application/json."}


class ParsedField(OpenApiSerializerFieldExtension):  # type: ignore[no-untyped-call]
    target_class = Parsed

    def map_serializer_field(self, auto_schema: AutoSchema, direction: str) -> dict[str, Any]:
        return dict(self.target.shape)


class Described(AutoSchema):
    @property
    def operation(self) -> Operation:
        return cast("Endpoint", self.view).operations[self.method.lower()]

    def get_operation_id(self) -> str:
        return f"leases_{self.operation.run.__name__}"

    def get_tags(self) -> list[str]:
        return [f"leases: {self.operation.run.__module__.rpartition('.')[2]}"]

    def get_description(self) -> str:  # type: ignore[override]
        needed = " and ".join(f"`{name}`" for name in self.operation.permissions) or "any permission of django_leases"
        return f"{getdoc(self.operation.run)}\n\nNeeds {needed}."

    def get_serializer_name(self, serializer: Any, direction: str) -> str:
        return PREFIX + type(serializer).__name__

    def get_request_serializer(self) -> Any:
        return self.operation.takes

    def get_override_parameters(self) -> list[Any]:
        about = "Seconds until it is worth asking again."
        wait = OpenApiParameter("Retry-After", int, "header", description=about, response=[429, 503])
        return [wait, self.operation.takes] if self.method == "GET" and self.operation.takes else [wait]

    def get_response_serializers(self) -> Any:
        operation, returns = self.operation, self.operation.returns
        status: object = operation.status
        if get_origin(returns) is Annotated:
            status, returns = (status, get_args(returns)[1]), str
        has_body = self.method == "POST" and operation.takes
        refusals = {**REFUSALS, **(OF_BODIES if has_body else {}), **operation.refusals}
        refusal = self._component("Refusal", REFUSAL)
        return {
            status: OpenApiResponse(returns and self._shape(returns), HTTPStatus(operation.status).phrase),
            **{code: OpenApiResponse(refusal, about) for code, about in sorted(refusals.items())},
        }

    def _shape(self, hint: Any) -> dict[str, Any]:
        """As `resolve_type_hint`, but each TypedDict has a name, for generated clients to give their types."""
        if is_typeddict(hint):
            members = {name: self._shape(member) for name, member in get_type_hints(hint).items()}
            required = [name for name in members if name in hint.__required_keys__]
            return self._component(hint.__name__, build_object_type(members, required))
        if get_origin(hint) is list:
            return {"type": "array", "items": self._shape(get_args(hint)[0])}
        return {"nullable": True} if hint is Any else dict(resolve_type_hint(hint))  # type: ignore[no-untyped-call]

    def _component(self, name: str, shape: dict[str, Any]) -> dict[str, Any]:
        component = ResolvedComponent(PREFIX + name, ResolvedComponent.SCHEMA, shape, name)  # type: ignore[no-untyped-call]
        self.registry.register_on_missing(component)
        return component.ref


def document(base: str) -> dict[str, Any]:
    """The schema of this API alone, as served at `base`."""
    schema: dict[str, Any] = SchemaGenerator(urlconf="django_leases.urls").get_schema(public=True)  # type: ignore[no-untyped-call]
    return schema | {"info": {"title": "django_leases", "version": "1"}, "servers": [{"url": base}]}
