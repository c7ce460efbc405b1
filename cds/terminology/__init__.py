"""Says what each code, answer and unit in a record means, from the mapping files.

A concept is something that codes can mean, such as `albumin`.

- `schema` is the format of a mapping file, and `mapping_files` loads them all.
- `index` looks up codes and answers, and `units` converts units.
- `site_files` reads a site's own files as `additions`. `reserved` says what a site may not change.
- `lookalikes` is for `cds mappings gaps`, and `export` for `cds mappings export`.
"""
