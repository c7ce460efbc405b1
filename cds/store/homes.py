# SHIM
from cds.store.server_keys import KeyDirectory as Homes
from cds.store.server_keys import ServerKeys as Home
from cds.store.server_keys import advice_on as advice_on
from cds.store.server_keys import is_name as is_name
from cds.store.server_keys import of_several as of_several

__all__ = ["Home", "Homes", "advice_on", "is_name", "of_several"]
