# SHIM
from cds.terminology.lookalikes import dimension as dimension
from cds.terminology.lookalikes import has_factor as has_factor
