"""Reads genetic results as laboratories write them.

`karyotypes` cuts an ISCN karyotype into clones, and `abnormalities` reads each thing in a clone.
`variants` reads a molecular result. `genetic_terms` names the concepts that these rely on.
"""
