import pytest
from django.contrib.auth.models import User

pytest.register_assert_rewrite("tests.rest.support")

from tests.rest.support import Api  # noqa: E402


@pytest.fixture
def api(db):
    return Api(User.objects.create(username="operator", is_superuser=True))
