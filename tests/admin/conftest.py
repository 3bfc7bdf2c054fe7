import pytest
from django.contrib.auth.models import Permission
from django.test import Client

from tests.admin.visitor import Visitor


@pytest.fixture
def admin(admin_client):
    return Visitor(admin_client)


@pytest.fixture
def staff(django_user_model):
    """Logs in a member of staff who has just these permissions."""

    def log_in(*codenames):
        user = django_user_model.objects.create(username=f"staff{django_user_model.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client()
        client.force_login(user)
        return Visitor(client)

    return log_in
