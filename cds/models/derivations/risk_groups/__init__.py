"""The derivation of a genetic risk group, from a table of rules in the definition.

`genetic_risk` and `lesions` are the table's schema, and `genetic_groups` applies it.
`genetic_reports` sorts the results, `diagnosis_window` keeps those from diagnosis, and
`lesion_matches` finds lesions in a karyotype.
"""
