# SHIM
from cds.chart.references import contained_resource as contained_resource
from cds.chart.references import contained_results as contained_results
