"""The `[alerts]` table of config.toml: where alerts go, and what sets them off."""

from datetime import UTC, tzinfo
from functools import lru_cache
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from tokencurve.core import headroom
from tokencurve.core.attributes import label
from tokencurve.core.shared_settings import is_web_url
from tokencurve_collector.analysis.sessions import WarnAt
from tokencurve_collector.model.call import NANO_PER_USD
from tokencurve_collector.model.filters import Filters
from tokencurve_collector.model.series import Series

Share = Annotated[float, Field(gt=0, le=1)]
Usd = Annotated[float, Field(gt=0, le=10**9)]
Label = Annotated[str, Field(min_length=1), AfterValidator(label)]


def _check_target_url(given: SecretStr) -> SecretStr:
    url = given.get_secret_value().strip()
    if not is_web_url(url):
        from tokencurve_collector.alerts.targets import apprise_service  # slow to import

        if apprise_service(url) is None:
            raise ValueError("each must be an http(s):// URL, or one that Apprise accepts")
    return SecretStr(url)


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError("it must name a time zone, such as Europe/Berlin") from None
    return name


class Budget(BaseModel):
    """One `[[alerts.budgets]]` table. It limits the sum of the calls that have all its names."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    usd: Usd
    period: Literal["day", "month"]
    service: Label | None = None
    model: Label | None = None
    strategy: Label | None = None
    tags: dict[Label, Label] = {}
    each_tag: Label | None = None  # each value of this tag has the whole budget to itself
    forecast: bool = True  # whether to alert when it is forecast to be passed

    @model_validator(mode="after")
    def _check_each_tag(self) -> Self:
        if self.each_tag in self.tags:
            raise ValueError("each_tag must name a tag that is not also in tags")
        return self

    @property
    def nano(self) -> int:
        return round(self.usd * NANO_PER_USD)

    @property
    def filters(self) -> Filters:
        return Filters(
            service=self.service,
            model=self.model,
            strategy=self.strategy,
            tags=tuple(self.tags.items()),
            without_imports=True,
        )


class _Settings(BaseModel):
    """The thresholds that `[alerts]` sets for all calls, and an override for some."""

    model_config = ConfigDict(extra="forbid")

    warning_fill: Share = headroom.WARNING_FILL
    warning_turns: Annotated[int, Field(ge=0, le=1000)] = headroom.WARNING_TURNS
    cache_drop: Share = 0.5  # as a share of a service's usual hit ratio
    session_cost_usd: Usd | None = None
    daily_spend_usd: Usd | None = None


class Override(_Settings):
    """One `[[alerts.overrides]]` table. A name that it leaves out matches any call."""

    service: str | None = None
    model: str | None = None
    strategy: str | None = None

    def covers(self, service: str, model: str | None, strategy: str | None) -> bool:
        return (
            self.service in (None, service)
            and self.model in (None, model)
            and self.strategy in (None, strategy)
        )


class AlertConfig(_Settings):
    notify: list[Annotated[SecretStr, AfterValidator(_check_target_url)]] = []
    overrides: list[Override] = []
    budgets: list[Budget] = []
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    runaway: bool = True
    runaway_factor: Annotated[float, Field(ge=1, le=10**6)] = 3
    runaway_min_usd: Annotated[float, Field(ge=0, le=10**9)] = 1

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    @property
    def all_budgets(self) -> list[Budget]:
        """`daily_spend_usd` is short for a budget, so it overrides no other."""
        short = [
            Budget(
                usd=each.daily_spend_usd,
                period="day",
                service=each.service or None,
                model=each.model or None,
                strategy=each.strategy or None,
            )
            for each in (Override(daily_spend_usd=self.daily_spend_usd), *self.overrides)
            if each.daily_spend_usd
        ]
        return short + self.budgets


class Thresholds:
    """Looks up the thresholds that apply to a call or a service, overrides included."""

    def __init__(self, config: AlertConfig) -> None:
        self.config = config
        self.warn_at = lru_cache(4096)(self._warn_at)
        self.session_budget_nano = lru_cache(4096)(self._session_budget_nano)
        self.has_session_budgets = any(o.session_cost_usd for o in (config, *config.overrides))

    def cache_drop(self, service: str) -> float:
        return self._settings_for(service, [None], None).cache_drop

    def _warn_at(self, series: Series) -> WarnAt:
        settings = self._settings_for_series(series)
        return WarnAt(settings.warning_fill, settings.warning_turns)

    def _session_budget_nano(self, series: Series) -> int | None:
        usd = self._settings_for_series(series).session_cost_usd
        return round(usd * NANO_PER_USD) if usd else None

    def _settings_for_series(self, series: Series) -> _Settings:
        return self._settings_for(
            series.service, [series.model, series.request_model], series.strategy
        )

    def _settings_for(
        self, service: str, models: list[str | None], strategy: str | None
    ) -> _Settings:
        """Where several overrides apply and give the same setting, the last one wins."""
        settings: _Settings = self.config
        for override in self.config.overrides:
            if any(override.covers(service, model, strategy) for model in models):
                given = override.model_fields_set & _Settings.model_fields.keys()
                settings = settings.model_copy(update=override.model_dump(include=given))
        return settings
