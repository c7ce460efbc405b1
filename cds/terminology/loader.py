# SHIM
from cds.terminology.mapping_files import BUILT_IN as BUILT_IN
from cds.terminology.mapping_files import load_terminology as load_terminology
