"""The REST API: `path("api/leases/", include("django_leases.urls"))`."""

from django.urls import path

from django_leases.rest import actions, leases, metrics, routines, scopes, status
from django_leases.rest.endpoint import HAS_OPENAPI, endpoint

app_name = "django_leases"

urlpatterns = [
    path("", endpoint(get=status.list_links), name="root"),
    path("status/", endpoint(get=status.get_status), name="status"),
    path("metrics/", endpoint(get=metrics.get_metrics), name="metrics"),
    path("scopes/", endpoint(get=scopes.list_scopes), name="scopes"),
    path("scopes/limit/", endpoint(post=scopes.set_limit)),
    path("scopes/reset/", endpoint(post=scopes.reset_limit)),
    path("scopes/pause/", endpoint(post=scopes.pause_scope)),
    path("scopes/resume/", endpoint(post=scopes.resume_scope)),
    path("actions/", endpoint(get=actions.list_actions, post=actions.enqueue_action), name="actions"),
    path("actions/cancel/", endpoint(post=actions.cancel_actions)),
    path("actions/retry/", endpoint(post=actions.retry_actions)),
    path("actions/<int:id>/", endpoint(get=actions.get_action), name="action"),
    path("actions/<int:id>/cancel/", endpoint(post=actions.cancel_action)),
    path("actions/<int:id>/retry/", endpoint(post=actions.retry_action)),
    path("routines/", endpoint(get=routines.list_routines), name="routines"),
    path("routines/run/", endpoint(post=routines.run_routine)),
    path("routines/pause/", endpoint(post=routines.pause_routine)),
    path("routines/resume/", endpoint(post=routines.resume_routine)),
    path("routines/reconcile/", endpoint(post=routines.reconcile_routines)),
    path("routines/duplicates/", endpoint(get=routines.list_duplicate_chains)),
    path("routines/collapse/", endpoint(post=routines.collapse_chains)),
    path("schedules/duplicates/", endpoint(get=routines.list_duplicate_schedules)),
    path("schedules/collapse/", endpoint(post=routines.collapse_schedules)),
    path("leases/", endpoint(get=leases.list_leases, post=leases.acquire_lease), name="leases"),
    path("leases/renew/", endpoint(post=leases.renew_lease)),
    path("leases/settle/", endpoint(post=leases.settle_lease)),
    path("leases/release/", endpoint(post=leases.release_lease)),
    path("leases/<int:token>/revoke/", endpoint(post=leases.revoke_lease)),
]

if HAS_OPENAPI:
    urlpatterns.append(path("schema/", endpoint(get=status.get_schema), name="schema"))
