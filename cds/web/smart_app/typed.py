# SHIM
from cds.web.smart_app.form_values import EntryReader as Reader
from cds.web.smart_app.form_values import Typed as Typed
from cds.web.smart_app.form_values import as_form as as_form

__all__ = ["Reader", "Typed", "as_form"]
