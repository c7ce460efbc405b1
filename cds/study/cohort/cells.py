"""Reads ids, blanks and dates in a cohort's CSV files, as people and spreadsheets write them.

Some cells can be understood only from the other rows, which may show whether `01/02/2024` is in
January and whether `1.200` is a thousand and two hundred. If they do not, the file is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, tzinfo

from cds.core.amounts import split_comparator
from cds.core.csv_files import Row

_NOTHING = {"", "-", ".", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
_POINT_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL = re.compile(r"\d+([.,])\d+")
_MIDNIGHT = re.compile(r"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)$")
_YEAR_LAST = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-](\d{4})")
_PLAIN_FORMATS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y",
    "%B %d, %Y",
)  # fmt: skip


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def by_patient(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Groups the rows by id, taking `Patient/7` and a URL that ends in it to mean `7`."""
    found = defaultdict(list)
    for row in rows:
        if not (patient := re.sub(r"^(.*/)?[Pp]atient/|^urn:uuid:", "", row["patient"])):
            raise row.error("the patient is blank")
        found[patient].append(row)
    return dict(found)


def check_decimal_points(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Refuses `1.200` in a file whose decimal mark is the comma, where it is likely to mean 1200.

    The file's other numbers show which mark it uses. If none has a mark, semicolons suggest commas.
    """
    doubtful, marks = [], set()
    for row in rows:
        for column in columns:
            _, digits = split_comparator(row[column])
            if _POINT_THOUSANDS.fullmatch(digits):
                doubtful.append((row, column))
            elif number := _DECIMAL.fullmatch(digits):
                marks.add(number[1])
    if not doubtful:
        return
    row, column = doubtful[0]
    if "," in marks or (row.delimiter == ";" and not marks):
        whole, decimal = row[column].replace(".", ""), row[column].replace(".", ",")
        raise row.error(f"{column} {row[column]!r} is ambiguous: write {whole} or {decimal}0")


def dates_in(rows: Sequence[Row], column: str, zone: tzinfo | None) -> dict[int, date]:
    """Returns the date or time in each row that has one, by the row's line.

    `zone` applies to a time that has no offset of its own.
    """
    day_first = _is_day_first(row[column] for row in rows)
    return {
        row.line: _moment(row, column, day_first, zone) for row in rows if not is_blank(row[column])
    }


def _is_day_first(texts: Iterable[str]) -> bool | None:
    """`25/03/2024` shows that days come first. Returns None if no date shows it, or two differ."""
    parts = (_YEAR_LAST.fullmatch(_MIDNIGHT.sub("", text)) for text in texts)
    pairs = [(int(part[1]), int(part[2])) for part in parts if part]
    orders = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    return orders.pop() if len(orders) == 1 else None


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
