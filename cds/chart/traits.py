# SHIM
from cds.chart.chart import traits_of as traits_of
from cds.chart.persons import Traits as Traits
