# SHIM
from cds.chart.readers import plain_status as plain_status
from cds.chart.readers import result_time as result_time
from cds.chart.readers import statuses as statuses
from cds.chart.resource_types import as_event as as_event
from cds.chart.resource_types import codings as codings
from cds.chart.resource_types import is_void as is_void
