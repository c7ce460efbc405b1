"""The FHIR server's last replies to each session, so that a what-if need not wait for them again.

They are kept only in this process's memory, and nothing is ever saved on the strength of them.
"""

import threading
import time
from typing import NamedTuple

from cachetools import TLRUCache

from cds.core.limits import MIB
from cds.fhir.http import Reply

KEPT_SECONDS = 60
MOST_FOR_A_SESSION = 4 * MIB
MOST_FOR_ALL = 16 * MIB


class Replies(NamedTuple):
    read_at: float
    """When the first of them was asked for, as `time.time()` gives it."""
    by_request: dict[tuple[str, str | None], Reply]

    @classmethod
    def none_yet(cls) -> "Replies":
        return cls(time.time(), {})

    def size(self) -> int:
        return sum(len(reply.body) for reply in self.by_request.values())


class RecentReplies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_session = TLRUCache[str, Replies](
            MOST_FOR_ALL,
            ttu=lambda _session, replies, _now: replies.read_at + KEPT_SECONDS,
            timer=time.time,
            getsizeof=Replies.size,
        )

    def get(self, session_id: str, not_before: float) -> Replies | None:
        """Another process may have shown this session a newer record, read at `not_before`."""
        with self._lock:
            replies = self._by_session.get(session_id)
        return replies if replies and replies.read_at >= not_before else None

    def keep(self, session_id: str, replies: Replies) -> None:
        """Newer ones stay: a slow what-if may end after the page has been loaded again."""
        # A search that its request gave up on may still add to the original.
        replies = replies._replace(by_request=replies.by_request.copy())
        with self._lock:
            held = self._by_session.get(session_id)
            if held is None or held.read_at <= replies.read_at:
                self._by_session.pop(session_id, None)
                if replies.size() <= MOST_FOR_A_SESSION:
                    self._by_session[session_id] = replies
