"""A Postgres server that a test can stop and start."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.servers import free_port

_FOUND = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
INITDB = next(filter(None, _FOUND), None)


class Cluster:
    def __init__(self, user="postgres", password="secret"):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.url = f"postgresql://{user}:{password}@127.0.0.1:{self.port}/postgres"
        self._owner = "postgres" if os.geteuid() == 0 else None  # the server refuses root
        (self.folder / "password").write_text(password)
        if self._owner:
            shutil.chown(self.folder, self._owner)
        login = ("--username", user, "--auth", "scram-sha-256", "--pwfile", "password")
        self._run("initdb", "--no-sync", "--encoding", "UTF8", "--locale", "C", *login)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        self._run("pg_ctl", "start", "--wait", "--log", "log", "--options", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def _run(self, program, *words):
        command = [Path(INITDB).with_name(program), *words, "--pgdata", "data"]
        subprocess.run(command, cwd=self.folder, user=self._owner, check=True, capture_output=True)
