# SHIM
from cds.store.watchlist import note_notification as poke

__all__ = ["poke"]
