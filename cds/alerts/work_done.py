"""The words in which the watcher reports how a piece of its work went."""

from enum import StrEnum

OUR_FAULT = "the service failed on it; the log says where"


class Done(StrEnum):
    """How a piece of work went. The values are what the watcher's summary calls each count."""

    SEARCHED = "searches made"
    SEARCH_FAILED = "searches failed"
    RESCORED = "patients rescored"
    UNREADABLE = "records unreadable"
    DELIVERED = "messages delivered"
    UNDELIVERED = "deliveries failed"
