# SHIM
from cds.store.issued_cards import Fate as Fate
from cds.store.issued_cards import Issued as Issued
from cds.store.issued_cards import Response as Response
from cds.store.issued_cards import issue as issue
from cds.store.issued_cards import respond as respond
from cds.store.issued_cards import sharer_id as sharer_id

__all__ = ["Fate", "Issued", "Response", "issue", "respond", "sharer_id"]
