"""Remembers which retired records were merged into a patient's.

An EHR may put the link on the retired Patient alone, where nothing in the surviving record leads
to it. A row only says where to look: the links themselves decide, each time.
"""

from sqlalchemy import select

from cds.chart.merges import Person
from cds.store.database import Store
from cds.store.tables import merges


def remember_merges(store: Store, ehr: str, person: Person) -> None:
    own = merges.delete().where(merges.c.ehr == ehr, merges.c.patient.in_(person.ids))
    with store.writing() as connection:
        connection.execute(own)
        if rows := [{"ehr": ehr, "patient": person.id, "retired": r} for r in person.retired]:
            connection.execute(store.insert_new(merges), rows)


def last_seen_as(store: Store, ehr: str, patient: str) -> Person:
    """The person whom this id, in use or retired, belonged to when their record was last read."""
    replacement = select(merges.c.patient).filter_by(ehr=ehr, retired=patient)
    with store.reading() as connection:
        in_use = connection.scalar(replacement) or patient
        retired = connection.scalars(select(merges.c.retired).filter_by(ehr=ehr, patient=in_use))
        return Person(in_use, tuple(sorted(retired)))
