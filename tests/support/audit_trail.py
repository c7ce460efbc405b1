"""Reads a store's audit trail."""

import json

from cds.store.audit_export import trail_blocks


def trail(store):
    """The rows that `cds audit` would print, decoded."""
    lines = b"".join(block.lines for block in trail_blocks(store))
    return map(json.loads, lines.splitlines())
