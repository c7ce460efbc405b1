# SHIM
from cds.auth.credentials import BackendClient as BackendClient
from cds.chart.resource_types import FETCHED_TYPES as READ_TYPES

__all__ = ["READ_TYPES", "BackendClient"]
