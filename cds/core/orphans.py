# SHIM
from cds.core.process import stop_with_parent as stop_with_parent
