"""A PostgreSQL server of a test's own, on loopback, which it may kill. POSTGRES_PROGRAMS names its folder."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster.processes import free_port, until
from tests.support.stores.postgres import execute

PASSWORD = "hunter2"


class Postgres:
    """With a `primary`, it is a standby of that. `settings` go into its configuration."""

    def __init__(self, primary=None, **settings):
        if not os.environ.get("POSTGRES_PROGRAMS"):
            pytest.skip("needs PostgreSQL's programs, with pgvector: set POSTGRES_PROGRAMS")
        self._psycopg = pytest.importorskip("psycopg")
        self._primary, self.port = primary, free_port()
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        self._settings |= {"shared_buffers": "16MB", "fsync": "off", **settings}
        self.url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        #: The store's entry in a job file.
        self.options = {"clazz": "postgres", "url": self.url}

    def __enter__(self):
        # PostgreSQL refuses to run as root, and pytest's folders admit only their owner.
        self._folder, self._account = Path(tempfile.mkdtemp(prefix="postgres-")), {}
        self.data, self.log, secret = (self._folder / name for name in ("data", "log", "password"))
        secret.write_text(PASSWORD)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, secret):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        if self._primary:
            line = ["pg_basebackup", "--dbname", self._primary.url, "--checkpoint=fast", "-R"]
        else:
            line = ["initdb", "-U", "postgres", "--pwfile", secret, "-A", "scram-sha-256", "-E", "UTF8"]
            line += ["--no-locale"]
        assert self._spawn(*line, "--no-sync").wait() == 0, self.log.read_text()
        self.up()
        return self

    def __exit__(self, *error):
        if self._process.poll() is not None:
            self.up()  # Only an orderly end frees its shared memory.
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)

    def up(self):
        def answers():
            assert self._process.poll() is None, self.log.read_text()
            with suppress(self._psycopg.OperationalError):
                return self.execute("SELECT 1")

        self._process = self._spawn("postgres", *(f"--{k}={v}" for k, v in self._settings.items()))
        until(answers)

    def down(self):
        """Kills all its processes, so that it must recover from its log."""
        self._process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self._process.pid).children()
        for process in (*children, self._process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        until(lambda: not any(map(_is_alive, children)))

    @contextmanager
    def holding_writes(self):
        """Reads of the store go on. Yields a function that tells whether a write is waiting."""
        with closing(self._psycopg.connect(self.url)) as holder:
            holder.execute("LOCK flink_memory IN SHARE MODE")
            yield lambda: self.execute("SELECT pid FROM pg_locks WHERE NOT granted")

    def execute(self, statement, values=None):
        return execute(self.url, statement, values)

    def _spawn(self, program, *arguments):
        line = [Path(os.environ["POSTGRES_PROGRAMS"], program), "-D", self.data, *arguments]
        with open(self.log, "ab") as log:
            return subprocess.Popen(line, cwd="/", stdout=log, stderr=log, **self._account)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
