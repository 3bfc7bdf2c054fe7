"""The layers of docs/architecture.md: a module imports only from its own and from those below it."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "django_leases"


def layers():
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n\nDeclarations")[0]
    rows = [row.split("|")[2] for row in table.splitlines() if row.startswith("|")]
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imported_at_load(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("django_leases"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_point_one_way():
    depth = layers()
    homes = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert {*homes.values()} - {"__init__", "migrations"} == depth.keys()
    upward = [
        (str(path.relative_to(PACKAGE)), name)
        for path, home in homes.items()
        for name in imported_at_load(path)
        if home in depth and depth.get(name, len(depth)) < depth[home]
    ]
    assert upward == []
