"""SQLite stores as a site would have them after months, made by copying what real calls wrote."""

import sqlite3
from contextlib import closing

from cds.demo.patients import PATIENTS
from tests.support.hooks import TODAY, Service, demo

CALLS_PER_PATIENT = 20
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)"
_FEEDBACK = """
INSERT INTO feedback (card, outcome, item, at, comment)
SELECT uuid, iif(rowid % 10, 'accepted', 'overridden'), iif(rowid % 10, 'order', 'acknowledged'),
       at + 60, iif(rowid % 100, NULL, 'Discussed on the round')
FROM cards WHERE rowid % 5 = 0
"""
_ALERTS = f"""
{_NUMBERS} INSERT INTO outbox (at, ehr, server, patient, model, key, kind, channel, body,
                               attempts, tried, next_try, delivered)
SELECT 1.78e9 + n, 'default', 'https://ehr.example/fhir', 'patient-' || n, 'ebola-mortality',
       hex(randomblob(16)), 'high', 'webhook', hex(zeroblob(1000)), 1, 0, 0, 1.78e9 + n
FROM numbers
"""


def used_store(file, rows):
    """Has this many audit rows and cards, feedback on a fifth, and a hundredth as many alerts.

    Returns its URL.
    """
    url = f"sqlite:///{file}"
    service = Service(database=url, as_of=TODAY)
    for name in PATIENTS:
        service.cards_for(demo(name))
    service.runtime.store.close()
    changed = {"at": "at + n", "patient": f"'patient-' || (n * 7919 % {rows // CALLS_PER_PATIENT})"}
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        _repeat(database, "audit", rows, changed | {"id": "NULL"})
        _repeat(database, "cards", rows, changed | {"uuid": "hex(randomblob(18))"})
        database.execute(_FEEDBACK)
        database.execute(_ALERTS, [rows // 100])
    return url


def _repeat(database, table, rows, changed):
    """Copies the table's rows in turn until it has `rows`. `changed` is SQL for some columns."""
    ((first,),) = database.execute(f"SELECT count(*) FROM {table}")
    names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changed.get(name, f'"{name}"') for name in names)
    source = f"numbers CROSS JOIN {table} ON {table}.rowid = n % {first} + 1"
    database.execute(
        f"{_NUMBERS} INSERT INTO {table} SELECT {values} FROM {source}", [rows - first]
    )
