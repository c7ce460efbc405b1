"""The one SQL store, on SQLite or PostgreSQL.

- `database`, `postgres`, `tables`, `migrations`: opening the store, transactions and the schema.
- `prepared`: the statements that every hook call runs, compiled once.
- `default_file`: where the store is when the settings name none.
- `server_keys`: under which FHIR server a patient's rows are filed.
- `audit`: the audit trail, and the `Visit` that says who is dealing with which patient.
- `issued_cards`, `card_overrides`: the cards shown, the feedback on them, and what that hides.
- `audit_export`, `card_usage`: what `cds audit` and `cds report` read.
- `clinician_entries`: values that clinicians saved, and what is known of whose they are.
- `rejections`: the proposals that clinicians rejected.
- `sessions`: the SMART app's sessions, and tokens that may be used only once.
- `watchlist`, `work_queue`, `outbox`: who is watched, what is due, and what is to be sent.
- `watch_memory`: what the watcher remembers of each patient between passes.
- `retention`: deletes old rows.
"""
