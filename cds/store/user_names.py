"""The names that an EHR has given for its users.

They are kept because an EHR often lets a user read only their own Practitioner, while colleagues
need to see who made an entry.
"""

import time
from typing import NamedTuple

from sqlalchemy import select

from cds.store.database import Store
from cds.store.server_keys import ServerKeys
from cds.store.tables import user_names


class KnownUser(NamedTuple):
    name: str
    """Empty if the EHR was asked, and gave none."""
    checked: float


def known_user(store: Store, server: ServerKeys, user: str) -> KnownUser | None:
    """`user` is a reference, such as `Practitioner/7`."""
    theirs = user_names.c.server.in_(server.all) & (user_names.c.user == user)
    query = select(user_names.c.name, user_names.c.checked).where(theirs)
    with store.reading() as connection:
        row = connection.execute(query.order_by(user_names.c.checked.desc())).first()
    return KnownUser._make(row) if row else None


def remember_name(store: Store, server: ServerKeys, user: str, name: str) -> None:
    """An empty `name` only notes the attempt, and leaves any name that is known."""
    key, row = {"server": server.key, "user": user}, {"name": name, "checked": time.time()}
    with store.writing() as connection:
        connection.execute(store.insert_new(user_names), key | row)
        news = row if name else {"checked": row["checked"]}
        connection.execute(user_names.update().filter_by(**key).values(news))
