"""Remembers which retired records were merged into a patient's.

An EHR may put the link on only one of the two Patients, so that nothing in the other's record leads
to it. A row only says where to look: the links themselves decide, each time.
"""

from sqlalchemy import Connection, select

from cds.chart.merges import Person
from cds.store.database import Store
from cds.store.tables import merges


def remember_merges(store: Store, server: str, person: Person) -> None:
    names_them = merges.c.patient.in_(person.ids) | merges.c.retired.in_(person.ids)
    own = merges.delete().where(merges.c.server == server, names_them)
    with store.writing() as connection:
        connection.execute(own)
        if rows := [{"server": server, "patient": person.id, "retired": r} for r in person.retired]:
            connection.execute(store.insert_new(merges), rows)


def last_seen_as(connection: Connection, server: str, patient: str) -> Person:
    """The person whom this id, in use or retired, belonged to when their record was last read."""
    replacement = select(merges.c.patient).filter_by(server=server, retired=patient)
    in_use = connection.scalar(replacement) or patient
    retired = connection.scalars(select(merges.c.retired).filter_by(server=server, patient=in_use))
    return Person(in_use, tuple(sorted(retired)))
