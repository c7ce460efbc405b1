# SHIM
from cds.chart.persons import Merges as Merges
from cds.chart.persons import Person as Person
from cds.chart.persons import broken_merge as broken_merge
from cds.chart.persons import replacements as replacements
