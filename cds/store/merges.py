# SHIM
from cds.store.clinician_entries import last_seen_as as last_seen_as

__all__ = ["last_seen_as"]
