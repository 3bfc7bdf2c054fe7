"""A project whose every choice could break the API. DRF reads its settings at import, so this is a process."""

import sys

import django
from django.conf import settings
from django.core.management import call_command
from django.test import Client
from django.urls import include, path

sys.modules["drf_spectacular"] = None  # as if it were not installed
MEMORY = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}


class Router:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "django_leases" else None

    def allow_migrate(self, db, app_label, **hints):
        return (db == "other") == (app_label == "django_leases")


def unusable(*args):
    raise AssertionError("The project's exception handler was used.")


settings.configure(
    SECRET_KEY="only-for-tests",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {**MEMORY}, "other": {**MEMORY}},
    DATABASE_ROUTERS=[Router()],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_q", "django_leases"],
    Q_CLUSTER={"orm": "default", "timeout": 600, "retry": 660},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.RemoteUserAuthentication"],
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
        "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
        "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
        "PAGE_SIZE": 1,
        "DEFAULT_FILTER_BACKENDS": ["rest_framework.filters.OrderingFilter"],
        "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
        "ALLOWED_VERSIONS": ["v1"],
        "EXCEPTION_HANDLER": f"{__name__}.unusable",
        "UNAUTHENTICATED_USER": None,
    },
    AUTHENTICATION_BACKENDS=["django.contrib.auth.backends.RemoteUserBackend"],
)
django.setup()
urlpatterns = [path("<slug:name>/<int:id>/", include("django_leases.urls"))]


def main():
    from django.contrib.auth.models import User
    from django.db import connections

    for alias in connections:
        call_command("migrate", database=alias, verbosity=0)
    User.objects.create(username="go", is_superuser=True)

    def refuse_transactions(execute, sql, *args):
        assert not any(connection.in_atomic_block for connection in connections.all()), sql
        return execute(sql, *args)

    assert Client().get("/acme/7/status/").status_code == 403
    client = Client(REMOTE_USER="go", headers={"Accept": "text/html"})
    with connections["other"].execute_wrapper(refuse_transactions):
        for _ in range(2):
            assert client.post("/acme/7/leases/", {"scopes": ["site"]}, "application/json").status_code == 201
    links = client.get("/acme/7/").json()
    assert "schema" not in links and client.get("/acme/7/schema/").status_code == 404
    assert {client.get(link).status_code for link in links.values()} == {200}
    assert len(client.get(links["leases"]).json()["results"]) == 2
    assert list(client.get(links["actions"], {"state": "odd"}).json()) == ["state"]
    print("It works.")


main()
