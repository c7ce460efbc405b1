# SHIM
from cds.study.cohort.input_table import InputTable as InputTable
from cds.study.cohort.input_table import sex_of as sex_of
