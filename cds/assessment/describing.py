# SHIM
from cds.models.phrases import number_text as number_text
from cds.models.phrases import quote as quote
from cds.models.phrases import with_unit as with_unit
