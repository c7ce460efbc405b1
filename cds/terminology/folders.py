# SHIM
from cds.core.folders import files_under as files_under
from cds.core.folders import site_files as site_files
