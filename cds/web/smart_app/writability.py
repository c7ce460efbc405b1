# SHIM
from cds.web.smart_app.copies import check_write_entries as check_write_entries

__all__ = ["check_write_entries"]
