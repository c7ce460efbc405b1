"""From a result to its value.

`measurements` is the way in. It leaves a serology's number to `serology`, a labelled scale to
`scales`, and an HLA grade such as "5/10" to `match_grades`. `reference_ranges` finds a result's
upper limit of normal, and `specimens` what it was measured in.
"""
