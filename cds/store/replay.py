# SHIM
from cds.store.sessions import UsedTokens as UsedTokens

__all__ = ["UsedTokens"]
