# SHIM
from cds.chart.searchsets import count_matches as count_matches
from cds.chart.searchsets import found_by_search as found_by_search
from cds.chart.searchsets import is_saved_short as is_saved_short
from cds.chart.searchsets import is_short as is_short
from cds.chart.searchsets import may_hide_a_match as may_hide_a_match
