# SHIM
from cds.chart.dates import Calendar as Calendar
from cds.chart.dates import Days as Days
from cds.chart.dates import When as When
from cds.chart.dates import first_day as first_day
from cds.chart.dates import iso as iso
from cds.chart.dates import parse_when as parse_when
from cds.chart.dates import readable as readable
from cds.chart.dates import spanning as spanning
