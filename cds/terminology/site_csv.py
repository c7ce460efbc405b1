# SHIM
from cds.terminology.site_files import COLUMNS as COLUMNS
from cds.terminology.site_files import REMARKS as REMARKS
