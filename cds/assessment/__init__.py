"""From a chart to an assessment. `assess.py` runs the steps, and `assessment.py` is the answer.

Each step takes a `Case`, which never changes, and returns what it found:

- `eligibility.py`: the diagnosis, day 0, the model's period and death;
- `exclusions.py` and `outcome.py`: whether the model covers the patient, and still does;
- `inputs.py`, with `readings.py`, `picks.py`, `donor.py` and `derived_inputs.py`: input values;
- `tiers.py`, with `input_values.py`: the score, the tier and what is missing;
- `notices.py`, `absent_types.py` and `actions.py`: what to say and suggest beside the tier.

`claims.py` and `proposals.py` are a second step, which finds what text says of missing inputs.
`explanation.py` is another, which says what would change the tier, over the `scopes.py` of inputs.
`plans.py` and `planned_donors.py` hold what is different while a transplant is only planned.
`vague_dates.py` and `today.py` deal with an uncertain day 0 and an unknown time zone.
`episodes.py` compares two assessments, and `stated.py` makes a chart from typed values.
"""
