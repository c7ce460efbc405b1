# SHIM
from cds.chart.resource_types import NAMING_FIELDS as NAMING

__all__ = ["NAMING"]
