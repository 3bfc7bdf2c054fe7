import pytest
from django.contrib.auth.models import User

from tests.rest.support import Api


@pytest.fixture
def api(db):
    return Api(User.objects.create(username="operator", is_superuser=True))
