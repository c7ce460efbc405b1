# SHIM
from cds.store.outbox import backlog as backlog

__all__ = ["backlog"]
