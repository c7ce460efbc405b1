# SHIM
from cds.alerts.channels import signature as signature
from cds.alerts.channels import signing_secret as signing_secret

__all__ = ["signature", "signing_secret"]
