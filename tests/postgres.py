"""A throw-away PostgreSQL server on loopback, for the tests and the fleet benchmark."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

ABSENT = "PostgreSQL is not installed: install the server and keel's `postgres` extra to test on it"


@cache
def programs():
    """The folder that holds `initdb` and `pg_ctl`, or None. Debian keeps them off the path."""
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return None
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = shutil.which("initdb") or (debian[-1] if debian else None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """Unless `durable`, it never waits for the disk. `parent` is the folder in which it keeps its own."""

    def __init__(self, *, durable=False, parent=None):
        self.password = secrets.token_hex(12)
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="keel-postgres-", dir=parent))
        self.data = self.folder / "data"
        self._durable = durable
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "-D", self.data, "--log", self.folder / "log")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-D", self.data, "--mode", mode)

    def url(self, database):
        return f"postgresql://keel:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, template="template0", options=""):
        name = f"keel_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return name

    def drop_database(self, name):
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _create(self):
        (self.folder / "password").write_text(self.password)
        if self._user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self._user)
        self._run(
            "initdb",
            *("-D", self.data, "--username=keel", "--auth=password", "--pwfile=password"),
            *("--encoding=UTF8", "--locale=C", "--no-sync"),
        )
        settings = ["listen_addresses='127.0.0.1'", f"port={self.port}", "unix_socket_directories=''"]
        if not self._durable:
            settings += ["fsync=off", "full_page_writes=off"]
        with open(self.data / "postgresql.conf", "a") as file:
            file.write("\n".join(["", *settings, ""]))

    def _run(self, program, *arguments):
        command = [programs() / program, *arguments]
        done = subprocess.run(command, user=self._user, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            log = self.folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")
