"""The API's root, its schema, and the snapshot."""

from typing import Any, TypedDict

from rest_framework.request import Request

from django_leases.rest.endpoint import HAS_OPENAPI, operation
from django_leases.status.health import Health
from django_leases.status.overview import snapshot
from django_leases.status.scopes import ScopeStatus

# What one request reads at most, however large the tables are.
MOST_SCOPES = 100
MOST_LINES = 5000
# The snapshot tells of all three.
VIEW_ALL = ("view_scope", "view_action", "view_routinewatermark")


class WaiterSample(TypedDict):
    pending: int
    sampled: int
    sample_capped: bool
    generation_median: float | None
    generation_max: int | None


class ClusterStatus(TypedDict):
    id: str
    queue: str
    host: str
    pid: int
    workers: int
    idle: int
    deaf: bool
    up_seconds: int
    seen_seconds_ago: float


class UnknownFunction(TypedDict):
    func: str
    waiting: int


class Status(TypedDict):
    health: Health
    scopes: list[ScopeStatus]
    scopes_capped: bool
    scope_waiting_capped: bool
    actions: dict[str, int]
    waiters: WaiterSample
    leases: dict[str, int]
    unknown_functions: list[UnknownFunction]
    routines: dict[str, int]
    schedules: dict[str, int]
    clusters: list[ClusterStatus]


def bounded_snapshot() -> Any:
    return snapshot(most_scopes=MOST_SCOPES, most_lines=MOST_LINES)


@operation()
def list_links(request: Request) -> dict[str, str]:
    """The addresses of the API's parts."""
    parts = ["status", "scopes", "actions", "routines", "leases", "metrics", *["schema"] * HAS_OPENAPI]
    return {part: request.build_absolute_uri(f"{part}/") for part in parts}


@operation(*VIEW_ALL)
def get_status(request: Request) -> Status:
    """Health with advice, the busiest scopes, counts of actions and routines, and the clusters."""
    status: Status = bounded_snapshot()
    return status


@operation()
def get_schema(request: Request) -> dict[str, Any]:
    """This API's OpenAPI schema."""
    from django_leases.rest import openapi

    return openapi.document(request.build_absolute_uri("../").removesuffix("/"))
