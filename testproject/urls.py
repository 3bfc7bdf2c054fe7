from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(url="/admin/django_leases/")),
    path("admin/", admin.site.urls),
    path("api/leases/", include("django_leases.urls")),
]
