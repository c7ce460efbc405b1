# SHIM
from cds.terminology.schema import AnswerEntry as AnswerEntry
from cds.terminology.schema import Codes as Codes
from cds.terminology.schema import ConceptEntry as ConceptEntry
from cds.terminology.schema import MappingFile as MappingFile
