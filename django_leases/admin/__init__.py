"""The admin's pages. They read through `status`, and change things only through `protocol`."""

from django.contrib import admin

from django_leases.admin import overview
from django_leases.admin.actions import ActionAdmin
from django_leases.admin.routines import RoutineAdmin
from django_leases.admin.scopes import LeaseSlotAdmin, ScopeAdmin
from django_leases.models import Action, LeaseSlot, RoutineWatermark, Scope


def register(site: admin.AdminSite) -> None:
    """Adds the pages to an admin site. The default site has them already."""
    site.register(Action, ActionAdmin)
    site.register(LeaseSlot, LeaseSlotAdmin)
    site.register(RoutineWatermark, RoutineAdmin)
    site.register(Scope, ScopeAdmin)
    overview.install(site)


register(admin.site)
