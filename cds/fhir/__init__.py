"""Reads a patient's record from a FHIR server, or from what a hook prefetched.

From the wire upwards:

- `addresses`, `http`: which URLs may be called, and HTTP within a deadline.
- `client`, `capabilities`: reads, paged searches and create-once; what a server says it offers.
- `searches`, `search_forms`: what the models need; how to ask a server that refuses a search.
- `answer_checks`: whether an answer is about the patient and the type that were asked for.
- `record`, `identity`: fills a chart one search at a time; follows merged patient records.
- `date_searches`, `dated_record`: the same, asking only for the days that a model reads.
- `fetch`: assesses each model, and fetches only as much as the models turn out to need.
- `draft_review`: does the same at signing, for the models that the draft orders start.
- `server_library`: fetches reports, notes and their attachments afterwards, for proposals.
- `joint_searches`, `batches`: one search for many patients; many records, fetched together.
- `rosters`: the patients whom a List or a Group names.
- `viewer`: the user's roles and the encounter's class, for a site that limits cards by them.

`stories` stands apart: it builds invented records, for the demo and the tests.
"""
