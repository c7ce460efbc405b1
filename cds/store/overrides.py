# SHIM
from cds.store.card_overrides import Override as Override
from cds.store.card_overrides import reconcile as standing
from cds.store.card_overrides import undo as undo

__all__ = ["Override", "standing", "undo"]
