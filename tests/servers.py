"""Throwaway servers on free loopback ports, from the programs that Debian installs.

    with Postgres() as postgres:
        connect(postgres.url)

`python -m tests.servers postgres|mariadb|redis -- COMMAND...` runs a command beside one.
"""

import argparse
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
DATABASE = "leases"
START_TIMEOUT = 60


def find_program(name):
    # Debian keeps server programs off an ordinary user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join(map(str, [*os.get_exec_path(), *postgres, "/usr/sbin"])))


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Running inside a `with` block, and gone with its files after it."""

    package: str  # Debian's
    program: str
    account: str  # who runs it when the caller is root
    variable = "DATABASE_URL"
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.process = None

    @classmethod
    def available(cls):
        return find_program(cls.program) is not None

    def __enter__(self):
        if not self.available():
            raise RuntimeError(f"{self.program} is not installed: apt-get install {self.package}")
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{self.program}-")))
            self.log = self.folder / "log"
            self._identity = {}
            if os.geteuid() == 0:
                user = pwd.getpwnam(self.account)
                os.chown(self.folder, user.pw_uid, user.pw_gid)
                self._identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            stack.callback(self.stop)
            self._install()
            self.start()
            self._create_database()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def start(self):
        """Start on the same port and files as before, and return once the server answers."""
        if self.process:
            raise RuntimeError(f"{self.program} is already running")
        self.process = self._spawn(self.program, *self._arguments())
        deadline = time.monotonic() + START_TIMEOUT
        while self._spawn(*self._ping()).wait():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.05)

    def stop(self):
        """Stop as a crash would: nothing is flushed, and clients lose their connections."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()
            self.process = None

    def _install(self):
        pass

    def _create_database(self):
        pass

    def _spawn(self, program, *arguments):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [find_program(program), *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._identity,
            )

    def _run(self, program, *arguments):
        if self._spawn(program, *arguments).wait():
            raise self._failure(f"could not be set up by {program}")

    def _failure(self, what):
        return RuntimeError(f"{self.program} {what}:\n{self.log.read_text(errors='replace')[-4000:]}")


class PostgresProtocol(Server):
    account = "postgres"

    @property
    def url(self):
        return f"postgres://postgres@{HOST}:{self.port}/{DATABASE}"

    @property
    def _client(self):
        return [f"--host={HOST}", f"--port={self.port}", "--username=postgres"]

    def _ping(self):
        return ["pg_isready", "--quiet", *self._client]


class Postgres(PostgresProtocol):
    package = "postgresql"
    program = "postgres"
    crash_signal = signal.SIGQUIT  # unlike SIGKILL, it takes the backends and shared memory with it

    def _install(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        self._run("initdb", *options, "data")

    def _arguments(self):
        return [
            "-Ddata",
            f"--port={self.port}",
            f"--listen_addresses={HOST}",
            "--unix_socket_directories=",
            "--max_connections=300",
            "--fsync=on",
            "--synchronous_commit=on",
        ]

    def _create_database(self):
        self._run("createdb", *self._client, DATABASE)


class PgBouncer(PostgresProtocol):
    """Pools every database of `postgres`, in transaction mode."""

    package = program = "pgbouncer"

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def _install(self):
        lines = [
            "[databases]",
            f"* = host={HOST} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "max_client_conn = 300",
            "server_login_retry = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))

    def _arguments(self):
        return ["pgbouncer.ini"]


class MariaDB(Server):
    package = "mariadb-server"
    program = "mariadbd"
    account = "mysql"

    @property
    def url(self):
        return f"mysql://root@{HOST}:{self.port}/{DATABASE}"

    @property
    def _files(self):
        return ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    @property
    def _admin(self):
        return ["mariadb-admin", "--no-defaults", f"--host={HOST}", f"--port={self.port}", "--user=root"]

    def _install(self):
        self._run("mariadb-install-db", *self._files, "--auth-root-authentication-method=normal")

    def _arguments(self):
        return [
            *self._files,
            f"--port={self.port}",
            f"--bind-address={HOST}",
            f"--socket={self.folder}/socket",
            "--max-connections=300",
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=1",
        ]

    def _ping(self):
        return [*self._admin, "--silent", "ping"]

    def _create_database(self):
        self._run(*self._admin, "create", DATABASE)


class Redis(Server):
    package = program = "redis-server"
    account = "redis"
    variable = "REDIS_URL"

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def _arguments(self):
        return ["--port", str(self.port), "--bind", HOST, "--appendonly", "yes", "--appendfsync", "always"]

    def _ping(self):
        return ["redis-cli", "-e", "-h", HOST, "-p", str(self.port), "dbsize"]


def main():
    servers = {"postgres": Postgres, "mariadb": MariaDB, "redis": Redis}
    parser = argparse.ArgumentParser(
        prog="python -m tests.servers",
        description="Run a command with DATABASE_URL or REDIS_URL naming a throwaway server.",
    )
    parser.add_argument("server", choices=servers)
    parser.add_argument("command", nargs="+", help="after --")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    with servers[options.server]() as server:
        return subprocess.call(options.command, env=os.environ | {server.variable: server.url})


if __name__ == "__main__":
    sys.exit(main())
