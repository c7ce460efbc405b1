# SHIM
from cds.chart.bundles import MODIFIER as MODIFIER
from cds.chart.bundles import Deletion as Deletion
from cds.chart.bundles import NotFhir as NotFhir
from cds.chart.bundles import Page as Page
from cds.chart.bundles import TooMany as TooMany
from cds.chart.bundles import contained as contained
from cds.chart.bundles import decoded as decoded
from cds.chart.bundles import read_page as read_page
from cds.chart.gaps import Gap as Damaged

__all__ = [
    "MODIFIER",
    "Damaged",
    "Deletion",
    "NotFhir",
    "Page",
    "TooMany",
    "contained",
    "decoded",
    "read_page",
]
