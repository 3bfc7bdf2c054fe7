import os
import secrets
import signal
import sys
import sysconfig
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import django

from testproject import providers
from testproject.demo.services import serving


def folder(text: str) -> Path:
    path = Path(os.path.expanduser(text))  # make leaves the ~ of FOLDER=~/notes as it is
    if not os.access(path, os.R_OK | os.X_OK) or not path.is_dir():
        raise ArgumentTypeError(f"{text!r} is not a folder that can be read")
    return path


def main() -> int:
    parser = ArgumentParser("python -m testproject.demo", description="Sends text files through global limits.")
    parser.add_argument("folder", nargs="?", type=folder, help="default: 300 files of Python's standard library")
    parser.add_argument("--serve", action="store_true", help="keep the site up and work flowing, until Ctrl-C")
    options = parser.parse_args()
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.default_int_handler)

    with TemporaryDirectory(prefix="django_leases_demo_") as home, serving(providers.Server()) as server:
        # Whatever these were, they were meant for another project.
        os.environ.pop("Q_CLUSTER_NAME", None)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="testproject.settings",
            DATABASE_URL=f"sqlite:///{quote(home)}/db.sqlite3",
            SECRET_KEY=secrets.token_urlsafe(40),
            PROVIDERS_URL=server.url,
        )
        django.setup()
        from testproject.demo.run import run

        library = Path(sysconfig.get_path("stdlib"))
        return run(options.folder or library, Path(home), server, is_library=not options.folder, serve=options.serve)


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
