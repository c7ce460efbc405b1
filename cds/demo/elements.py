# SHIM
from cds.demo.resource_store import address as address
from cds.demo.resource_store import dig as dig
from cds.demo.resource_store import each as each
from cds.demo.resource_store import owner as owner
