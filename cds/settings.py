"""Every option of every command. docs/settings.md says what each one means.

A flag beats a `CDS_` environment variable, which beats the settings file.
"""

import json
import os
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from cds.core.errors import UserError
from cds.core.toml_files import explain, read_toml
from cds.fhir.addresses import is_loopback, parse_address

T = TypeVar("T")

DEFAULT_EHR = "default"


def _as_list(value: Any) -> Any:
    """Reads a list that is given as text: `a,b`, a JSON list, or a single value."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _as_pairs(value: Any) -> Any:
    """Reads a table, or a list of `ISSUER=VALUE` as flags and variables give it."""
    if isinstance(value, dict):
        return value
    items = _as_list(value)
    if not isinstance(items, list | tuple):
        raise ValueError("write each as ISSUER=VALUE")
    pairs = [str(item).partition("=") for item in items]
    if not all(name and target for name, _, target in pairs):
        raise ValueError("write each as ISSUER=VALUE")
    if len({name for name, _, _ in pairs}) < len(pairs):
        raise ValueError("an issuer is given twice")
    return {name: target for name, _, target in pairs}


def _url(url: str) -> str:
    if parse_address(url) is None:
        raise ValueError("not a plain http(s) URL")
    return url


def _base_url(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("a base URL has no query")
    return _url(url).rstrip("/")


def _origin(url: str) -> str:
    address = parse_address(url)
    if address is None or address.path:
        raise ValueError("an origin is a scheme and host, such as https://ehr.example")
    return address.origin


def _iso_date(value: Any) -> Any:
    try:
        return date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("write the date as YYYY-MM-DD") from None


Several = Annotated[list[T], NoDecode, BeforeValidator(_as_list)]
ByIssuer = Annotated[dict[str, str], NoDecode, BeforeValidator(_as_pairs)]
Url = Annotated[str, AfterValidator(_url)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Origin = Annotated[str, AfterValidator(_origin)]


class Ehr(BaseModel):
    """One EHR: who may call us on its behalf, which of its servers we may call, and how."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # Its servers, and its CDS clients
    fhir_server: Several[BaseUrl] = []
    also_known_as: Several[str] = []
    trust: ByIssuer = {}
    audience: ByIssuer = {}
    jku: Several[Url] = []
    allow_http: Several[BaseUrl] = []
    download_host: Several[BaseUrl] = []

    # Our own credentials
    client_id: str | None = None
    client_key: Path | None = None
    client_key_id: str | None = None
    client_scope: str | None = None
    token_url: Url | None = None
    username: Annotated[str, Field(pattern="^[^:]+$")] | None = None
    password: SecretStr | None = None

    # The SMART app
    app_client_id: str | None = None
    app_client_secret: SecretStr | None = None
    app_issuer: Several[Url] = []
    app_scope: str | None = None
    frame_ancestor: Several[Origin] = []
    write_entries: bool = False

    # Alerts and screening
    group: str | None = None
    patient_list: str | None = None
    write_alerts: bool = False
    notification_token: Annotated[SecretStr, Field(min_length=16)] | None = None

    def is_safe(self, url: str) -> bool:
        """Whether tokens and patient data may travel to this address."""
        address = parse_address(url)
        if address is None:
            return False
        allowed = filter(None, map(parse_address, self.allow_http))
        is_private = address.scheme == "https" or is_loopback(address.host)
        return is_private or any(base.holds(address) for base in allowed)

    def signs_in(self) -> bool:
        """Whether this service has credentials of its own for the EHR."""
        return bool(self.client_id or self.username)

    def urls(self) -> list[str]:
        """Returns the addresses of its FHIR servers, key sets and token endpoint."""
        key_urls = [source for source in self.trust.values() if "://" in source]
        token_urls = [self.token_url] if self.token_url else []
        return [*self.fhir_server, *key_urls, *token_urls]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if unsafe := [url for url in (*self.urls(), *self.download_host) if not self.is_safe(url)]:
            raise ValueError(f"{unsafe[0]}: use HTTPS, or list the address under allow_http")
        if bool(self.client_id) != bool(self.client_key):
            raise ValueError("client_id and client_key go together")
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if self.username and self.client_id:
            raise ValueError("choose either client_id or username, not both")
        return self


class CardLimit(BaseModel):
    """A `[show.MODEL]` table: who sees that model's cards."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    roles: Several[str] = Field([], min_length=1)
    specialties: Several[str] = Field([], min_length=1)
    encounter_classes: Several[str] = Field([], min_length=1)
    warnings_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_underscores(cls, table: Any) -> Any:
        return _underscored(table) if isinstance(table, dict) else table


class Settings(BaseSettings, Ehr):
    """The keys of `Ehr`, at the top level, describe the EHR named `default`."""

    model_config = SettingsConfigDict(
        env_prefix="CDS_", env_prefix_target="all", env_ignore_empty=True, frozen=True
    )

    # The models and the store
    as_of: Annotated[date | None, BeforeValidator(_iso_date)] = None
    timezone: ZoneInfo | None = None
    mappings: Several[Path] = []
    models: Several[Path] = []
    disable: Several[str] = []
    site: dict[str, dict[str, float]] = {}
    silent: Several[str] = []
    show: dict[str, CardLimit] = {}
    database: SecretStr | None = None
    retention_days: float | None = Field(None, ge=1)

    # Options of one run, for the commands that read files or print reports
    as_json: bool = Field(False, alias="json")
    out: Path | None = None
    outcomes: Path | None = None
    inputs: Path | None = None
    plan: str | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    method: Literal["l2", "elastic-net", "staged", "clustering"] | None = None
    balanced: bool | None = None
    screen: bool | None = None
    without: Several[str] = []
    seed: int = Field(0, ge=0, lt=2**32)
    folds: int = Field(10, ge=3)
    repeats: int = Field(5, ge=1)
    bootstraps: int = Field(200, ge=10)
    pages: Path | None = None
    patient: str | None = None
    since: Annotated[date | None, BeforeValidator(_iso_date)] = None
    ehr_name: str = DEFAULT_EHR
    scheduler: str | None = None

    # `cds serve`
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1)
    public_url: BaseUrl | None = None
    no_auth: bool = False
    ehr: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")], Ehr] = {}
    cors_origin: Several[Origin] = []
    discovery: Several[str] = []
    full_prefetch: bool = False
    deadline: float = Field(3, gt=0, le=600)
    unreadable: Annotated[Literal["card", "412"], BeforeValidator(str)] = "card"
    selection_behavior: Literal["any", "at-most-one"] = "any"

    # `cds watch`
    webhook: Url | None = None
    webhook_secret: SecretStr | None = None
    interval: float = Field(300, ge=1)
    read_alone_every: int = Field(86_400, ge=0)
    once: bool = False
    baseline: bool = False
    show_secret: bool = False

    def check_authentication(self) -> None:
        """`cds serve` must be told whom to trust, or explicitly that it is to trust anyone."""
        trusts = any(ehr.trust for ehr in self.ehrs().values())
        if trusts and self.no_auth:
            raise UserError("choose either --trust or --no-auth, not both")
        if not (self.no_auth or (trusts and self.public_url)):
            raise UserError("give --trust ISSUER=JWKS and --public-url URL, or else --no-auth")
        for ehr in self.ehrs().values():
            if unknown := sorted(ehr.audience.keys() - ehr.trust.keys()):
                raise UserError(f"audience: the issuer {unknown[0]} is not listed under trust")

    def require_timezone(self) -> None:
        """A command that is connected to a real EHR calls this before it starts."""
        if self.timezone is None:
            raise UserError(
                "set timezone to the hospital's zone, such as --timezone America/Chicago: "
                "EHRs stamp times in UTC, so the record does not show when the ward's day begins"
            )

    def ehrs(self) -> dict[str, Ehr]:
        """Returns the EHRs by name. The top level is one, unless only `[ehr.NAME]` is used."""
        if self.ehr and not (self.fhir_server or self.trust):
            return dict(self.ehr)
        return {DEFAULT_EHR: self, **self.ehr}

    @model_validator(mode="after")
    def _webhook_is_safe(self) -> Self:
        if self.webhook and not self.is_safe(self.webhook):
            raise ValueError("webhook: use HTTPS, or list the address under allow_http")
        return self

    @model_validator(mode="after")
    def _each_issuer_has_one_ehr(self) -> Self:
        if DEFAULT_EHR in self.ehr and (self.fhir_server or self.trust):
            raise ValueError(f"ehr.{DEFAULT_EHR} clashes with the EHR given at the top level")
        stray = sorted((Ehr.model_fields.keys() - {"allow_http"}) & self.model_fields_set)
        if stray and DEFAULT_EHR not in self.ehrs() and any(getattr(self, key) for key in stray):
            raise ValueError(f"{stray[0]} belongs to one EHR: put it under that EHR's [ehr.NAME]")
        issuers = [issuer for ehr in self.ehrs().values() for issuer in ehr.trust]
        if repeated := [issuer for issuer in issuers if issuers.count(issuer) > 1]:
            raise ValueError(f"the issuer {repeated[0]} is trusted by two EHRs")
        return self


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _refuse_misspelt_variables() -> None:
    """Refuses a `CDS_` variable that nearly spells a setting.

    Others are ignored, since a platform may set its own, as Kubernetes does `CDS_SERVICE_HOST`.
    """
    known = ["config", *(field.alias or name for name, field in Settings.model_fields.items())]
    for variable in os.environ:
        prefix, _, name = variable.lower().partition("_")
        if prefix == "cds" and name not in known:
            for meant in get_close_matches(name, known, n=1, cutoff=0.8):
                raise UserError(f"environment: {variable} is unknown: use CDS_{meant.upper()}")


def load_settings(config: Path | None, flags: dict[str, Any]) -> Settings:
    """Merges the three sources. `flags` holds only the options that the user gave."""
    _refuse_misspelt_variables()
    from_file = _underscored(read_toml(config)) if config else {}
    if isinstance(ehrs := from_file.get("ehr"), dict):
        from_file["ehr"] = {
            name: _underscored(table) if isinstance(table, dict) else table
            for name, table in ehrs.items()
        }
    try:
        from_environment = EnvSettingsSource(Settings)()
        return Settings(**(from_file | from_environment | flags))
    except SettingsError as error:
        raise UserError(f"environment: {error}") from error
    except ValidationError as error:
        key = next(iter(error.errors()[0]["loc"]), "")
        if key in flags:
            origin = "option"
        elif key in from_environment:
            origin = "environment"
        else:
            origin = str(config or "settings")
        raise UserError(f"{origin}: {explain(error)}") from error
