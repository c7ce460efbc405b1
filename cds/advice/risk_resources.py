# SHIM
from cds.advice.written_resources import ALERT_SYSTEM as ALERT_SYSTEM
from cds.advice.written_resources import flag as flag
from cds.advice.written_resources import risk_assessment as risk_assessment
