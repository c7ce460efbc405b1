"""Reads an export of any size, by decoding only the records of the patients who may be covered.

    criteria        says which records could put a patient in a model's population
    survey          makes the first pass over one shard, and notes a key for each record
    record_keys     defines those keys: whose the record is, and which ids it holds
    record_index    runs the surveys, and then fetches records by their keys
    selection       fetches all that the candidates' charts depend on
    scanned_export  is the entry point, `scan_export`, and its result
    executors       runs the surveys on this machine's cores, or on a Dask cluster

Nothing here decides what a chart holds. The selected records go to `people`, `charts` and
`datasets`, just as all of the records do when `reader` reads them.
"""
