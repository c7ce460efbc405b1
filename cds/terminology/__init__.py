"""Says what each code, answer and unit in a record means, from the mapping files.

A concept is something that codes can mean, such as `albumin`.

- `schema` is the format of a mapping file, and `mapping_files` loads them all.
- `index` looks up codes and answers, and `units` converts units.
- `site_files` reads a site's own files as `additions`. `reserved` says what a site may not change.
- `dead_mappings` refuses an addition that could never match a record.
- For `cds mappings gaps`, `lookalikes`, `likely_answers` and `dimensions` say what an unmapped
  code, value and unit look like, in the words of `vocabulary`.
- `export` is for `cds mappings export`.
"""
