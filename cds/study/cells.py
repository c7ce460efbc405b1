"""The cells of a cohort's tables, as people and spreadsheets write them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, tzinfo

from cds.core.csv_files import Row

_NOTHING = {"", "-", ".", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
_YES = re.compile(r"1([.,]0+)?|y|yes|t|true", re.IGNORECASE)
_NO = re.compile(r"0([.,]0+)?|n|no|f|false", re.IGNORECASE)
_POINT_THOUSANDS = re.compile(r"[<>= ]*[1-9]\d{0,2}\.\d{3}")
_DECIMAL = re.compile(r"[<>= ]*\d+([.,])\d+")
_MIDNIGHT = re.compile(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$")
_YEAR_LAST = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-](\d{4})")
_PLAIN_FORMATS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y",
    "%B %d, %Y",
)  # fmt: skip


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def yes_or_no(text: str) -> bool | None:
    return True if _YES.fullmatch(text) else False if _NO.fullmatch(text) else None


def by_patient(rows: Iterable[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        if not (patient := re.sub(r"^(.*/)?[Pp]atient/|^urn:uuid:", "", row["patient"])):
            raise row.error("the patient is blank")
        found[patient].append(row)
    return dict(found)


def check_points(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Where the comma is the decimal mark, `1.200` is likely to mean 1200."""
    cells = [(row, column, row[column]) for row in rows for column in columns]
    doubtful = next((cell for cell in cells if _POINT_THOUSANDS.fullmatch(cell[2])), None)
    if doubtful is None:
        return
    clear = (_DECIMAL.fullmatch(text) for *_, text in cells if not _POINT_THOUSANDS.fullmatch(text))
    marks = {decimal[1] for decimal in clear if decimal}
    row, column, text = doubtful
    if "," in marks or (row.delimiter == ";" and not marks):
        whole, decimal = text.replace(".", ""), text.replace(".", ",")
        raise row.error(f"{column} {text!r} is ambiguous: write {whole} or {decimal}0")


def moments(rows: Sequence[Row], column: str, zone: tzinfo | None) -> dict[int, date]:
    """By line. `01/02/2024` is read only if another row shows which number is the month."""
    parts = (_YEAR_LAST.fullmatch(_MIDNIGHT.sub("", row[column])) for row in rows)
    pairs = [(int(part[1]), int(part[2])) for part in parts if part]
    orders = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    day_first = orders.pop() if len(orders) == 1 else None
    return {
        row.line: _moment(row, column, day_first, zone) for row in rows if not is_blank(row[column])
    }


def _moment(row: Row, column: str, day_first: bool | None, zone: tzinfo | None) -> date:
    text, cell = _MIDNIGHT.sub("", row[column]), f"{column} {row[column]!r}"
    if part := _YEAR_LAST.fullmatch(text):
        first, second, year = part.groups()
        if day_first is None and int(first) != int(second):
            raise row.error(f"{cell} could have the day or the month first: write YYYY-MM-DD")
        text = f"{year}-{second}-{first}" if day_first else f"{year}-{first}-{second}"
    for form in _PLAIN_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, form).date()  # noqa: DTZ007
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise row.error(f"{cell} is not a date: write YYYY-MM-DD") from None
    if moment.tzinfo:
        return moment
    if moment.time() == time.min:
        return moment.date()
    if zone is None:
        raise row.error(f"{cell} has no time zone: give the day alone, an offset or --timezone")
    return moment.replace(tzinfo=zone)
