# SHIM
from cds.models.site_settings import bind as bind
from cds.models.site_settings import scaled_inputs as scaled_inputs
from cds.models.site_settings import setting_names as setting_names
