# SHIM
from cds.terminology.lookalikes import named_answers as named_answers
from cds.terminology.lookalikes import possible_answers as possible_answers
