# SHIM
from cds.auth.ehrs import Ehrs as Ehrs
from cds.auth.ehrs import LinkedEhr as LinkedEhr
