# SHIM
from cds.chart.searchsets import omissions as omissions
from cds.chart.searchsets import withholds as withholds
