"""`cds doctor`: checks a site's set-up, and says what to fix. It writes nothing to an EHR.

- `setup_checks`: the models, the store and the keys. `examine` runs these and all the others.
- `server_checks`: whether each FHIR server offers what the settings ask of it.
- `patient_checks`, `search_comparison`: whether a test patient's record can be read whole.
- `check_results`: what every check returns.
"""
