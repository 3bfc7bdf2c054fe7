"""A client that holds every answer to the OpenAPI schema."""

import json
import re
from functools import cache

from django.contrib.auth.models import Permission, User
from jsonschema import Draft202012Validator
from rest_framework.test import APIClient

from django_leases import urls
from django_leases.models import Action
from django_leases.rest import openapi

PREFIX = "/api/leases/"
AWKWARD_NAMES = ["a/b/../c/", "..", " two  words ", "ünï 日本語 🦆", 'q"u\\o\nte{}', "a%2Fb?c#d&e+f", "<script>"]

OPERATIONS = [
    (method, re.sub("<.*>", "1", str(pattern.pattern)), operation)
    for pattern in urls.urlpatterns
    for method, operation in pattern.callback.cls.operations.items()
]


def account(*permissions, name=None):
    user = User.objects.create(username=name or f"service{User.objects.count()}")
    codenames = [permission.rpartition(".")[2] for permission in permissions]
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    return user


class Api:
    def __init__(self, user=None):
        self.user, self.client = user, APIClient()
        if user:
            self.client.force_authenticate(user)

    def get(self, path, /, status=200, **query):
        return self.answer(self.send("get", path, query), status)

    def post(self, path, /, status=200, **body):
        return self.answer(self.send("post", path, body), status)

    def send(self, method, path, data, **headers):
        path = path.split(PREFIX)[-1]
        if method == "get":
            response = self.client.get(PREFIX + path, data, headers=headers)
        else:
            body = data if isinstance(data, bytes) else json.dumps(data)
            response = self.client.post(PREFIX + path, body, content_type="application/json", headers=headers)
        check_against_schema(method, path, response)
        return response

    def answer(self, response, status):
        assert response.status_code == status, response.content
        return response.json() if response.get("Content-Type") == "application/json" else response.text

    def pages(self, path, /, **query):
        page = self.get(path, **query)
        yield page["results"]
        while page["next"]:
            page = self.get(page["next"])
            yield page["results"]

    def scope(self, name):
        return self.get("scopes/", name=name)["results"][0]

    def acquire(self, scopes, **options):
        return self.post("leases/", 201, scopes=scopes, **options)


def copy_tick(routine):
    """Duplicates a routine's chain, as a restored backup would. Returns the old tick's id and the new one's."""
    tick = Action.objects.filter(routine=routine, tip=True).earliest("pk")
    old, tick.pk = tick.pk, None
    tick.save()
    return old, tick.pk


def strict(node):
    """OpenAPI 3.0's dialect as JSON Schema, with no undescribed property allowed."""
    if isinstance(node, list):
        return [strict(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: strict(value) for key, value in node.items()}
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") else node


@cache
def schema():
    return strict(openapi.document(PREFIX))


def check_against_schema(method, path, response):
    parameter = "{token}" if path.startswith("leases") else "{id}"
    template = "/" + re.sub("[0-9]+", parameter, path.partition("?")[0])
    described = schema()["paths"][template][method]["responses"].get(str(response.status_code))
    assert described, f"{method} {template} does not describe {response.status_code}: {response.content}"
    assert all(header in response for header in described.get("headers", ()))
    if "content" not in described:
        assert not response.content
        return
    media_type = response["Content-Type"].partition(";")[0]
    shape = {**described["content"][media_type]["schema"], "components": schema()["components"]}
    Draft202012Validator(shape).validate(response.json() if media_type == "application/json" else response.text)
