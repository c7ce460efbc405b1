import csv
import io
import random

import pytest

from cds.core.csv_files import AsText, csv_line, read_table
from cds.core.errors import UserError


@pytest.fixture
def read(folder):
    return lambda text: read_table(folder(csv=text) / "local.csv", ["name", "as_of"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("name,as_of\nx y,0.5\n", 2),
        ("\ufeffName;As of\r\nx y;0,5\r\n;\r\n", 2),
        ("NAME\tAS-OF\rx y\t0,5", 2),
        ('Our list, 2026\n\n"name","as_of",\n\n"x y","0,5",\n', 5),
        ("sep=;\n name ; as_of \n x y\u00a0; .5 \nname;as_of\n", 3),
        ('"Draft list\nname,as_of\n"x y",0.5\n', 3),
        ('"Columns:\nname,as_of\n"\nas_of,"a,\nb" ,name\n0.5,5" disk,x y\n', 6),
        ("Columns; name; as of\nname,as_of\nx y,0.5\n", 3),
    ],
)
def test_saved_forms_read_alike(read, text, line):
    (row,) = read(text)
    assert (row["name"], row.number("as_of"), row.line) == ("x y", 0.5, line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        ("name,when\n", "column named 'as_of'"),
        ("name,as_of,Name\n", "two columns named 'name'"),
        ("name,as_of\nx,0,5\n", "line 2: a cell has no column name"),
        ('name,as_of\n"x,1\ny,2\n', "line 2: a quotation mark is never closed"),
        ('name,as_of\n"x,1\n"y,2\n', "line 2: a quotation mark is never closed"),
        ('name,as_of,"note\nx,1,y\n', "line 1: a quotation mark is never closed"),
        ('name,as_of\nx,"1,250"\n', "line 2: as_of '1,250' is ambiguous: write 1250 or 1.25"),
        ("name;as_of\nx;1.000\n", "ambiguous"),
        ("name,as_of\nx,nan\n", "not a plain number"),
    ],
)
def test_what_is_unclear_is_refused(read, text, message):
    with pytest.raises(UserError, match=message):
        [row.number("as_of") for row in read(text)]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_whatever_a_csv_writer_puts_in_titles_and_headings_shifts_nothing(
    tmp_path, delimiter, quoting
):
    rng = random.Random(1)
    pieces = [",", ";", "\t", "|", '"', "\n", "\r\n", " ", "'"]
    pieces += [f"{mark}name{mark}as of{mark}" for mark in ",;\t|"] + ["\nname,as_of\n"]

    def awkward(word):
        return "".join(rng.sample([word, *rng.choices(pieces, k=3)], 4))

    for _ in range(300):
        columns = {"Name": ["a", "b"], rng.choice(["As of", "as\nof", "As, of"]): ["1", "2"]}
        columns |= {awkward(word): [awkward("x"), ""] for word in ("left", "right")}
        order = rng.sample(list(columns), 4)
        titles = [[awkward("title"), *[""] * rng.choice([0, 3])] for _ in range(rng.randrange(3))]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
        writer.writerows([*titles, order, *zip(*map(columns.get, order), strict=True)])
        (tmp_path / "table.csv").write_text(text.getvalue(), newline="")
        rows = read_table(tmp_path / "table.csv", ["name", "as_of"])
        found = [(row["name"], row["as_of"]) for row in rows]
        assert found == [("a", "1"), ("b", "2")], text.getvalue()


def test_text_is_never_a_formula_and_reads_back(read):
    line = csv_line([" =1+1", AsText("007")])
    assert line == "'=1+1,'007\r\n"
    assert read("name,as_of\n" + line)[0].cells == {"name": "=1+1", "as_of": "007"}
    assert csv_line([-1.5, None, "a\nb"]) == "-1.5,,a b\r\n"
    assert csv_line(["a;=1"]) == '"a;=1"\r\n'
