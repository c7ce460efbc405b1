# SHIM
from cds.chart.resource_types import REQUIRED_TYPES as NEVER_ABSENT

__all__ = ["NEVER_ABSENT"]
