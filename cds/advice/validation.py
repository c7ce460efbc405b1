# SHIM
from cds.advice.written_resources import InvalidResource as InvalidResource
from cds.advice.written_resources import check_resource as check_resource
