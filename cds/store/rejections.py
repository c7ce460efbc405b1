"""Saves and undoes clinicians' rejections of proposals.

They are read along with the patient's entries, by `clinician_entries.saved_under`. Undoing one
never deletes it: it is marked as undone.
"""

import time

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, select

from cds.chart.rejected_proposals import RejectedProposal
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import rejections

decode_rejection = msgspec.json.Decoder(RejectedProposal).decode


def save_rejection(store: Store, visit: Visit, new: RejectedProposal, holder: str) -> str:
    """Files it under the patient id `holder`, as an entry is. Returns the id that stands.

    Nothing is saved if the same rejection is in force, so that one undoing is always enough.
    """
    with store.writing(durable=True) as connection:
        in_force = _lock_those_in_force(store, connection, visit)
        for old in in_force:
            if (old.documents, old.episode) == (new.documents, new.episode):
                return old.id
        owner = {"ehr": visit.ehr, "server": visit.server, "patient": holder}
        row = {"id": new.id, "made": new.made, "content": _encode(new)}
        connection.execute(rejections.insert(), owner | row)
        audit.record(connection, visit, "reject-proposal", _detail(new))
    return new.id


def undo_rejection(store: Store, visit: Visit, rejection_id: str) -> bool:
    """Returns False if the patient has no such rejection in force."""
    with store.writing(durable=True) as connection:
        for old in _lock_those_in_force(store, connection, visit):
            if old.id == rejection_id:
                undone = replace(old, undone=time.time(), undone_by=visit.user)
                change = rejections.update().where(rejections.c.id == old.id)
                connection.execute(change.values(content=_encode(undone), undone=undone.undone))
                audit.record(connection, visit, "undo-rejection", _detail(old))
                return True
    return False


def _lock_those_in_force(
    store: Store, connection: Connection, visit: Visit
) -> list[RejectedProposal]:
    store.lock(connection, "rejections", visit.server, visit.patient)
    query = select(rejections.c.content).where(_own(visit), rejections.c.undone.is_(None))
    return list(map(decode_rejection, connection.scalars(query)))


def _own(visit: Visit) -> ColumnElement[bool]:
    return rejections.c.server.in_(visit.server_keys.all) & rejections.c.patient.in_(visit.patients)


def _encode(rejection: RejectedProposal) -> str:
    return msgspec.json.encode(rejection).decode()


def _detail(rejection: RejectedProposal) -> dict[str, object]:
    documents = [document.address for document in rejection.documents]
    return {"rejection": rejection.id, "input": rejection.input, "documents": documents}
