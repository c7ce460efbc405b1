"""`cds demo`: a mock EHR with invented patients, beside the real service. `cds serve` loads none.

- `patients.toml` describes the patients, and `patients` turns them into FHIR resources.
- `sandbox` runs the service, its watcher and the mock EHR in one process.
- `mock_ehr` joins the mock's parts: a `resource_store` behind a `fhir_server`, a SMART
  `authorization` server, and a `cds_client` that calls the service.
- `laboratory`, `order_entry` and `transplant_unit` (with `order_menu.toml`) add to a record, and
  `withdrawals` takes back what was entered in error. `late_results` arrive by themselves.
- `alert_inbox` receives the watcher's alerts, and `sent_overrides` remembers hidden cards.
  `missing_cards` finds what else an EHR can tell of a chart that has none.
- `demo_ward` puts the patients on a List, and launches the app's ward list.
- `ehr_pages`, `chart_pages`, `card_pages` and `order_pages` are what a visitor sees, and share
  `page_steps`. `patient_summaries`, `chart_view` and `record_words` word a record for them.
- `uploads` reads a visitor's own Bundle, and `protection` keeps other web sites out.
"""
