# SHIM
from cds.chart.measurements import Rejected as Rejected
from cds.chart.measurements import amount_in as amount_in
from cds.chart.measurements import answers_in as answers_in
from cds.chart.measurements import as_recorded as as_recorded
from cds.chart.measurements import flagged as flagged
from cds.chart.measurements import read_result as read_result
from cds.chart.measurements import read_value as read_value
from cds.chart.measurements import stated_answers as stated_answers
