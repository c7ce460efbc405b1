# SHIM
from cds.auth.oauth import smart_configuration as smart_configuration
