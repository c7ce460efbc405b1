# SHIM
from cds.alerts.patient_lists import can_be_stored as can_be_stored
from cds.alerts.patient_lists import patient_ids as patient_ids

__all__ = ["can_be_stored", "patient_ids"]
