# SHIM
from cds.core.amounts import Amount as Amount
from cds.core.amounts import parse_amount as parse_amount
from cds.core.amounts import parse_limit as parse_limit
from cds.core.amounts import parse_span as parse_span
