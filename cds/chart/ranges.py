# SHIM
from cds.chart.reference_ranges import Subject as Subject
from cds.chart.reference_ranges import upper_limits as upper_limits
