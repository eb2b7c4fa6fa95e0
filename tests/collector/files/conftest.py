import pytest

from tests.support.files import Importer


@pytest.fixture
def importer(tmp_path):
    opened = Importer(tmp_path)
    yield opened
    opened.database.close()


@pytest.fixture
def on_each_database(tmp_path, database_url):
    opened = Importer(tmp_path, database_url)
    yield opened
    opened.database.close()
