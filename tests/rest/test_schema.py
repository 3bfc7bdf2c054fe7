"""That the schema describes real answers is checked for every request, by `support.Api`."""

import re
from pathlib import Path

from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema

from tests.rest.support import OPERATIONS


def test_the_schema_is_valid_and_has_every_operation_without_a_warning(api):
    schema = api.get("schema/")
    assert not GENERATOR_STATS
    validate_schema(schema)
    assert sum(map(len, schema["paths"].values())) == len(OPERATIONS)
    assert schema["servers"] == [{"url": "http://testserver/api/leases"}]


def test_the_api_joins_the_projects_own_schema():
    schema = SchemaGenerator().get_schema(public=True)
    assert not GENERATOR_STATS
    assert "429" in schema["paths"]["/api/leases/leases/"]["post"]["responses"]
    assert all(name.startswith("Leases") for name in schema["components"]["schemas"])


def test_the_manual_has_every_operation_with_its_permissions():
    manual = re.sub("ID|TOKEN", "1", (Path(__file__).parents[2] / "docs/rest.md").read_text()).splitlines()
    for method, path, operation in OPERATIONS:
        row = next((line for line in manual if line.startswith(f"| `{method.upper()} {path or './'}`")), "")
        assert row, path
        assert all(name.removeprefix("django_leases.") in row for name in operation.permissions), path
