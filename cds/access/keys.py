# SHIM
from cds.auth.jwks import KeySet as KeySet
