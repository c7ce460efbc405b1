"""What clinicians are shown.

`wording.py` puts an assessment into sentences, and `cards.py` puts those into CDS Hooks cards, with
the draft orders of `orders.py` and the reasons for dismissal in `override_reasons.py`.
`card_detail.py` chooses what a card has room for: always `caveats.py`, and part of `card_table.py`.
`explanation_wording.py` words what would change a tier, and `plain_words.py` names and dates.
`proposal_wording.py` words what reports and notes say about missing inputs.
`questions.py` joins the answers of models that predict the same thing. `written_resources.py` has
what an alert writes to the record. `model_page.py` and `population_page.py` write a model's page.
`concept_list.py` describes the concepts to whoever maps a site.
"""
