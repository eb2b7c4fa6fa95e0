"""What reports are read from: a database, and the price list with the user's own prices."""

from contextlib import AbstractContextManager
from functools import cached_property

from tokencurve.core.pricing.config import CatalogConfig
from tokencurve_collector.analysis.catalog.call_costs import Catalog
from tokencurve_collector.store.database import Connection as Connection
from tokencurve_collector.store.database import Database


class DataSource:
    def __init__(self, database_url: str, config: CatalogConfig) -> None:
        self.database = Database(database_url)
        self.config = config

    @classmethod
    def with_config_json(cls, database_url: str, config_json: str) -> "DataSource":
        return cls(database_url, CatalogConfig.model_validate_json(config_json))

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.config)

    def connect(self) -> AbstractContextManager[Connection]:
        """One consistent view of the data, so that a report's figures agree with each other."""
        return self.database.reading()

    def close(self) -> None:
        self.database.close()
