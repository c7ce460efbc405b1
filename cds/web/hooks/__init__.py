"""The CDS Hooks API, under `/cds-services`.

`discovery` lists the services. `endpoint` takes a call past `guard`, which checks its JWT, to a
route in `services`. `calls` parses its body, and `answers` turns the assessments into a reply and
records it. On the way, `audiences` says which cards are for this viewer, and `signing_cards` fits
them to `order-sign`. `epic_sheet` describes the same services for Epic, which does not read
discovery.
"""
