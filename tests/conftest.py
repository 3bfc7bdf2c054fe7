import os

import pytest
from django.db import connection

pytest.register_assert_rewrite("tests.rest.support")

MARKERS = {
    "redis": "needs the Redis server that REDIS_URL names",
    "server": "needs DATABASE_URL to name a PostgreSQL or MariaDB server",
    "postgresql": "needs DATABASE_URL to name a PostgreSQL server",
    "sqlite": "is about SQLite alone",
}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collection_modifyitems(items):
    available = {
        "redis": bool(os.environ.get("REDIS_URL")),
        "server": connection.vendor != "sqlite",
        "postgresql": connection.vendor == "postgresql",
        "sqlite": connection.vendor == "sqlite",
    }
    for item in items:
        for name, meaning in MARKERS.items():
            if item.get_closest_marker(name) and not available[name]:
                item.add_marker(pytest.mark.skip(reason=meaning))
