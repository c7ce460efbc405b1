# SHIM
from cds.store.clinician_entries import note_copy as note_copy
from cds.store.clinician_entries import save_entries as save_entries
from cds.store.clinician_entries import saved_entries as saved_entries
from cds.store.clinician_entries import saved_under as saved_under
from cds.store.clinician_entries import where_entries_are as where_entries_are

__all__ = ["note_copy", "save_entries", "saved_entries", "saved_under", "where_entries_are"]
