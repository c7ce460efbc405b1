"""The SMART scopes that the app asks for."""

from cds.access.backend import READ_TYPES
from cds.access.documents import SmartConfiguration
from cds.settings import Ehr

_REFRESH = "online_access"


def app_scopes(ehr: Ehr, configuration: SmartConfiguration, *, standalone: bool) -> list[str]:
    """The `scope` to ask for, followed by each narrower one to try if it is refused."""
    context = "launch/patient" if standalone else "launch"
    if ehr.app_scope:
        return [f"{context} {ehr.app_scope}"]
    is_v2 = "permission-v2" in configuration.capabilities
    needed = [context, "openid", "fhirUser"]
    needed += [f"patient/{kind}.{'rs' if is_v2 else 'read'}" for kind in READ_TYPES]
    if ehr.write_entries:
        needed.append(f"patient/Observation.{'cu' if is_v2 else 'write'}")
    refresh = [_REFRESH] if _may_refresh(configuration) else []
    listed = configuration.of_listed_types(needed)
    return list(dict.fromkeys(map(" ".join, (needed + refresh, listed + refresh, listed))))


def _may_refresh(configuration: SmartConfiguration) -> bool:
    """Unless the server lists its scopes, and shows no sign of giving refresh tokens."""
    listed = configuration.scopes_supported
    if not listed or "permission-online" in configuration.capabilities:
        return True
    # SMART's reference launcher grants `online_access`, but lists only `offline_access`.
    return _REFRESH in listed or "offline_access" in listed
