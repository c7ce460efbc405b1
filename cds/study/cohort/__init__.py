"""A study's patients, each with an assessment and an outcome.

`members` joins the records to the outcomes and accounts for everyone who is left out. `outcomes`
and `input_table` read the two kinds of CSV file, and `cells` reads the cells of both.
"""
