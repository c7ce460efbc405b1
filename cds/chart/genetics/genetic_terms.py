"""Terms that model definitions share with the readers of genetic results.

They are kept apart so that loading a model does not load those readers.
"""

VARIANT, GENE = "variant", "gene-studied"
"""The concepts of a variant Observation, and of the component that names its gene."""

WHOLE_CHROMOSOME = r"2[0-2]|1\d|[1-9]|x|y"
