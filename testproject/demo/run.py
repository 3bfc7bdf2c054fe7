"""The demo's steps, once Django is set up."""

import logging
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application

from django_leases import register_routine, snapshot
from django_leases.models import Action
from testproject import providers
from testproject.demo import display, services
from testproject.pipeline import intake, tasks

LIBRARY_FILES = 300


def run(folder: Path, home: Path, server: providers.Server, *, is_library: bool, serve: bool) -> int:
    call_command("migrate", verbosity=0)
    files = intake.files_in(folder)
    if is_library:
        files = islice((path for path in files if path.suffix == ".py" and intake.read(path)), LIBRARY_FILES)
    added, skipped = intake.ingest(folder, files)
    if not added:
        print(f"{str(folder)!r} holds no text file. Name another folder, or none.", file=sys.stderr)
        return 2
    print(f"Text files from {str(folder)!a}: {added}, for {len(server.providers)} providers.")
    if skipped:
        print(f"Skipped as empty, binary or unreadable: {skipped}.")

    log = home / "qcluster.log"
    with ExitStack() as stack:
        cluster = stack.enter_context(services.qcluster(log))
        if serve:
            stack.enter_context(services.serving(site()))
            register_routine("summarize-again", tasks.summarize_all, every=15)
        print(flush=True)
        try:
            watch(cluster, added * len(server.providers), for_ever=serve)
        except KeyboardInterrupt:
            print("\nStopping.", flush=True)
            if not serve:
                raise
        if cluster.poll() is not None:
            print(f"The cluster has stopped early:\n{log.read_text(errors='replace')[-4000:]}", file=sys.stderr)
            return 1

    display.report(server.providers)
    ticks = Action.objects.filter(routine=tasks.count_tokens.name, state="succeeded").count()
    failed = Action.objects.filter(state="failed")
    print(f"\nTicks of the routine count_tokens: {ticks}. Failed actions: {failed.count()}.")
    for action in failed[:5]:
        print(f"{action.func}: {action.note}", file=sys.stderr)
    return int(failed.exists() or any(provider.refusals for provider in server.providers.values()))


def site() -> ThreadedWSGIServer:
    """The project's site on a free port of loopback, with a login for this run."""
    server = ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler)
    server.set_app(StaticFilesHandler(get_wsgi_application()))
    logging.getLogger("django.server").disabled = True  # its lines would break up the gauges
    password = secrets.token_urlsafe(12)
    User.objects.create_superuser("demo", password=password)
    print(f"\nAdmin:  http://127.0.0.1:{server.server_port}/admin/django_leases/")
    print(f"REST:   http://127.0.0.1:{server.server_port}/api/leases/status/")
    print(f"Log in as demo with the password {password}\nCtrl-C stops the demo.")
    return server


def watch(cluster: subprocess.Popen[bytes], total: int, *, for_ever: bool) -> None:
    """Shows progress until every action has finished or the cluster has gone."""
    progress = display.Progress(total)
    actions = Action.objects.filter(func=tasks.summarize.module_path)
    while cluster.poll() is None:
        done = actions.filter(state__in=["succeeded", "failed", "cancelled"]).count()
        if for_ever:
            progress.total = actions.count()
        is_last = done == total and not for_ever
        progress.show(done, snapshot(), is_last=is_last)
        if is_last:
            return
        time.sleep(0.25)
