# SHIM
from cds.advice.cards import PatientCard as Dealt
from cds.advice.cards import PatientCards as Deck

__all__ = ["Dealt", "Deck"]
