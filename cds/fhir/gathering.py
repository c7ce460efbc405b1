# SHIM
from cds.fhir.fetch import AssessedRecord as Outcome
from cds.fhir.fetch import fetch_and_assess as gather

__all__ = ["Outcome", "gather"]
