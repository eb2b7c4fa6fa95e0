"""`tokencurve import` and `export`, run in this process."""

from itertools import count

from typer.testing import CliRunner

from tests.support.spans import exported
from tokencurve_collector.cli.app import app
from tokencurve_collector.store.database import Database


class Importer:
    def __init__(self, folder, url=None):
        self.folder, self._numbers = folder, count(1)
        self.url = url or f"sqlite:///{folder / 'imported.db'}"
        self.database = Database(self.url)
        self.database.migrate()

    def run(self, *words, **options):
        words = [*map(str, words), "--database-url", self.url]
        return CliRunner().invoke(app, words, catch_exceptions=False, **options)

    def attempt(self, content, *flags):
        """Each call saves the content under a new name."""
        path = self.folder / f"file{next(self._numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.run("import", path, *flags)

    def load(self, content, *flags):
        done = self.attempt(content, *flags)
        assert done.exit_code == 0, done.stderr
        return done.stdout

    def refusal(self, content, *flags):
        before = self.stored("span_id")
        done = self.attempt(content, *flags)
        assert (done.exit_code, self.stored("span_id")) == (1, before)
        [line] = done.stderr.splitlines()
        return line

    def stored(self, fields):
        return [tuple(row[name] for name in fields.split()) for row in exported(self.database)]
