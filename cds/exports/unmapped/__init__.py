"""`cds mappings gaps`: finds what a site has yet to map, by looking through one of its exports.

- `code_uses` lists the codes in a resource, and tallies the values seen under each
- `suggester` says what a single unmapped code, unit or answer looks like
- `suggestions` collects those over the whole export, and keeps the ones that are safe
- `coverage` counts the patients whom each model can score, and words the report
"""
