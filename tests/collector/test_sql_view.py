"""The view holds what the manual says, and the manual's recipes give the reports' figures."""

import json
import re
from datetime import datetime

import pytest
from sqlalchemy import text

from tests.support.servers import ROOT
from tests.support.spans import exported
from tests.support.tagged import store_tagged
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.reports import spend

MANUAL = (ROOT / "docs" / "sql.md").read_text(encoding="utf-8")


def test_the_recipe_gives_each_customers_cost_by_day(database):
    store_tagged(database, 7)
    on_sqlite, on_postgres = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    with database.reading() as connection:
        found = connection.execute(text(on_sqlite if database.is_sqlite else on_postgres)).all()
        rows = spend.build(connection, Filters(), ["day", "tag:customer"]).table.rows
    assert {(str(day), name): (calls, usd and float(usd)) for day, name, calls, usd in found} == {
        (row["day"], row["tag:customer"]): (row["calls"], pytest.approx(row["cost_usd"]))
        for row in rows
    }


def test_pandas_reads_every_documented_column_as_the_export_has_it(database, database_url):
    store_tagged(database, 8, calls=100)
    recipe = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], recipe)
    frame = recipe["read_calls"](database_url.replace("postgresql:", "postgresql+psycopg:"))

    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", MANUAL, re.M)))
    assert sorted(frame.columns) == sorted(documented)
    found = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for row in found:
        row["tags"] = json.loads(row["tags"]) if database.is_sqlite else row["tags"]
        assert row["started_at"].value == row.pop("start_us") * 1000
    for row in exported(database):
        row["started_at"] = datetime.fromisoformat(row["timestamp"])
        found.remove({name: row[name] for name in documented if name != "start_us"})
    assert found == []
