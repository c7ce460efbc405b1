"""Runs a FHIR server's Bulk Data `$export`.

- `job` speaks the protocol: start, poll, download and delete
- `download` saves a whole export for `cds screen`, and resumes one that was interrupted
- `group_members` exports only a Group's Patients, for the watcher
"""
