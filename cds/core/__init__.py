"""Small parts that every layer uses.

- `errors`: the error that a user can put right. `logs`: JSON logs.
- `file_io`: reading text and atomic writes. `csv_files`, `toml_files`, `markdown`: those formats.
- `values`: sets of possible values.
- `limits`: how much memory one document may take. `allowance`: sharing memory between calls.
- `turns`: sharing the interpreter between them.
- `process`: the allocator's settings, and stopping a worker with its parent.
"""
