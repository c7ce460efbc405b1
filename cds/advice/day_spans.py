# SHIM
from cds.models.phrases import on_days as on_days
