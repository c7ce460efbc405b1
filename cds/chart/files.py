# SHIM
from cds.exports.charts import charts_of as charts_of
from cds.exports.reader import read_dataset as read_charts
from cds.exports.reader import read_file as read_file

__all__ = ["charts_of", "read_charts", "read_file"]
