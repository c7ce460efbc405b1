# SHIM
from cds.exports.people import joined as joined
