# SHIM
from cds.advice.override_reasons import OVERRIDE_REASONS as REASONS
from cds.advice.override_reasons import OVERRIDE_SYSTEM as SYSTEM
from cds.advice.override_reasons import UNSTATED as UNSTATED
from cds.advice.override_reasons import OverrideReason as Reason
from cds.advice.override_reasons import reason_for as reason_for

__all__ = ["REASONS", "SYSTEM", "UNSTATED", "Reason", "reason_for"]
