"""Logs for the long-running commands: a JSON object on each line, and never patient data."""

import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

import msgspec

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Leaves out any exception, because its message could quote a chart."""
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if current := request_id.get():
            line["request_id"] = current
        return msgspec.json.encode(line).decode()


def start_logging() -> None:
    # No line says which thread, process or place in the code wrote it, and finding out is slow.
    # https://docs.python.org/3/howto/logging.html#optimization
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("cds").setLevel(logging.INFO)


def log_fault(doing: str, error: BaseException) -> None:
    """Logs an unexpected exception's type and traceback. Its message may quote a chart, so that
    is left out. `doing` completes a sentence such as "KeyError while ...".
    """
    place = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("cds").error("%s while %s\n%s", type(error).__name__, doing, place)
