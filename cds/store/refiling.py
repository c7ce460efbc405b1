# SHIM
from cds.store.server_keys import SERVICES_TABLES as SERVICES_TABLES
from cds.store.server_keys import WATCHERS_TABLES as WATCHERS_TABLES
from cds.store.server_keys import refile as refile
from cds.store.server_keys import stored_keys as stored_keys

__all__ = ["SERVICES_TABLES", "WATCHERS_TABLES", "refile", "stored_keys"]
