"""The benchmarks' Django project. `DjangoSystem` passes what varies through the environment."""

import json
import os

import dj_database_url

_given = json.loads(os.environ["BENCHMARK_SETTINGS"])

SECRET_KEY = "only-for-benchmarks"
DATABASES = {"default": dj_database_url.config(conn_max_age=_given.pop("CONN_MAX_AGE", 0))}

globals().update(_given)
