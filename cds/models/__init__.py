"""The prognostic models. Each is a TOML file, and Python knows only the kinds of their parts.

`definitions/` has the built-in files, `definition.py` their schema, and `checks.py` the mistakes
that a schema cannot see. A definition has an anchor (`anchors/`), a score (`scores/`), findings
(`findings.py`) and worked examples (`examples.py`). `loader.py` reads a file, merges it into the
built-in that it extends (`extension.py`), binds the site's numbers into it (`site_settings.py`),
and gives a `Model` (`model.py`). `reach.py` says which days of a record it reads.
`phrases.py`, `spans.py` and `mistakes.py` are small helpers.
"""
