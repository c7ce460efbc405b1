"""The derivations about a transplant's donor.

The kinds are `donor_relation`, `donor_sex`, `donor_type` and `mismatch_count`. They share
`kinship`, which reads a RelatedPerson, and three steps for HLA: `hla_results` finds the typings,
`hla_notation` parses them, and `hla_comparison` compares them.
"""
