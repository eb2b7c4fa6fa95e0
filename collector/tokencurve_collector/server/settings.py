"""Settings come from flags, then TOKENCURVE_ variables, then config.toml."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from tokencurve.core import shared_settings
from tokencurve.core.pricing.config import CatalogConfig
from tokencurve.core.shared_settings import CONFIG_NAME, ENV_PREFIX
from tokencurve_collector.alerts.thresholds import AlertConfig
from tokencurve_collector.errors import UserError
from tokencurve_collector.server import setting_errors
from tokencurve_collector.server.network import local_url


def _web_url(url: str) -> str:
    if not shared_settings.is_web_url(url):
        raise ValueError("it must be an http:// or https:// URL")
    return url


def _header_safe(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not shared_settings.fits_in_header(text):
        raise ValueError("it must be printable ASCII")
    return SecretStr(text)


Port = Annotated[int, Field(ge=1, le=65535)]
WebUrl = Annotated[str, AfterValidator(_web_url)]


class Settings(CatalogConfig):
    home: Path
    database_url: SecretStr | None = None
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Port = shared_settings.DEFAULT_PORT
    grpc_port: Port | None = None
    token: Annotated[SecretStr, AfterValidator(_header_safe)] | None = None
    dashboard_port: Port = 8501
    dashboard_url: WebUrl | None = None
    dashboard_password: SecretStr | None = None
    endpoint: WebUrl | None = None  # where instrument() sends
    retention_days: Annotated[int, Field(ge=1, le=36_500)] | None = None
    prune_tags: list[str] = Field(["user"])  # whose values are deleted with their calls
    price_update_hours: Annotated[int, Field(ge=1, le=8760)] | None = None
    price_list_url: WebUrl | None = None  # genai-prices' own, unless set
    ignore_uncounted: list[str] = Field([])  # services, APIs, endpoints or scopes
    alerts: AlertConfig = AlertConfig()

    @property
    def alert_urls(self) -> list[str]:
        return [url.get_secret_value() for url in self.alerts.notify]

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{quote(str(self.home / 'tokencurve.db'))}"

    @property
    def link_base(self) -> str:
        return (self.dashboard_url or local_url(self.host, self.dashboard_port)).rstrip("/")

    def for_demo(self) -> "Settings":
        """Keeps the dashboard's settings, and drops the real database, ports and alert targets."""
        kept = {"host", "dashboard_port", "dashboard_url", "dashboard_password"}
        return Settings(home=self.home / "simulated-demo", **self.model_dump(include=kept))

    def require_credential(self, name: str) -> None:
        """Refuses to listen beyond this machine unless the setting called `name` is set."""
        if not shared_settings.is_loopback(self.host) and not getattr(self, name):
            raise UserError(
                f"Listening on {self.host} lets other machines in, so set "
                f"{ENV_PREFIX}{name.upper()} first."
            )


class _Variables(EnvSettingsSource):
    def __call__(self) -> dict[str, Any]:
        setting_errors.check_variable_names(Settings)
        try:
            found = super().__call__()
        except SettingsError as error:
            raise setting_errors.not_json(error) from None
        # For a service named tokencurve, Kubernetes sets TOKENCURVE_PORT=tcp://ADDRESS.
        return {name: given for name, given in found.items() if not str(given).startswith("tcp://")}


class _ConfigFile(PydanticBaseSettingsSource):
    """Reads the file as instrument() does. The library's TOML source refuses a byte order mark."""

    def __call__(self) -> dict[str, Any]:
        return _read_file(self.current_state["home"])

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self().get(field_name), field_name, False


class _LayeredSettings(BaseSettings, Settings):
    """Kept apart from Settings, which the demo builds without the user's variables and file."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter=setting_errors.NESTING, env_ignore_empty=True
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """An earlier source beats a later one."""
        return init_settings, _Variables(settings_cls), _ConfigFile(settings_cls)


def load(**flags: Any) -> Settings:
    """The settings in force, given the command's flags. A flag that is None was not given."""
    given = {name: flag for name, flag in flags.items() if flag is not None}
    home = given["home"] = shared_settings.absolute(
        given.get("home") or shared_settings.default_home()
    )
    try:
        return _LayeredSettings(**given)
    except ValidationError as error:
        by_place = {
            "on the command line": given,
            "in the environment": _Variables(_LayeredSettings)(),
            f"in {home / CONFIG_NAME}": _read_file(home),
        }
        raise setting_errors.invalid(error, Settings, by_place) from None


def _read_file(home: Path) -> dict[str, Any]:
    path = home / CONFIG_NAME
    try:
        config = shared_settings.read_config(home)
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}): check its permissions.") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except ValueError as error:
        raise UserError(f"Correct the TOML in {path}: {error}.") from None
    if "home" in config:
        raise UserError(f"{path} cannot move its own folder: use --home or {ENV_PREFIX}HOME.")
    return config
