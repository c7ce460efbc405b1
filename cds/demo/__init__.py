"""`cds demo`: a mock EHR with invented patients, beside the real service. `cds serve` loads none.

- `patients.toml` describes the patients, and `patients` turns them into FHIR resources.
- `sandbox` runs the service, its watcher and the mock EHR in one process.
- `mock_ehr` joins the mock's parts: a `resource_store` behind a `fhir_server`, a SMART
  `authorization` server, and a `cds_client` that calls the service.
- `laboratory`, `order_entry` and `transplant_unit` (with `order_menu.toml`) add to a record.
- `demo_ward` puts the patients on a List, and launches the app's ward list.
- `ehr_pages` and `order_pages` are what a visitor sees. `chart_view` words a record for them,
  `uploads` reads a visitor's own Bundle, and `protection` keeps other web sites out.
"""
