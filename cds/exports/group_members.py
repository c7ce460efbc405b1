# SHIM
from cds.exports.bulk.group_members import exported_members as exported_members
