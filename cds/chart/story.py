# SHIM
from cds.fhir.stories import LOINC as LOINC
from cds.fhir.stories import MORNING as MORNING
from cds.fhir.stories import RXNORM as RXNORM
from cds.fhir.stories import SNOMED as SNOMED
from cds.fhir.stories import Code as Code
from cds.fhir.stories import Day as Day
from cds.fhir.stories import Json as Json
from cds.fhir.stories import Story as Story
from cds.fhir.stories import coded as coded
from cds.fhir.stories import quantity as quantity
