# SHIM
from cds.core.process import fit_within_cap as fit_within_cap
