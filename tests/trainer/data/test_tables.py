"""Encodings, tables without a header, broken quotes and workbooks."""

import datetime
import io
import zipfile

import pytest

from hintrl_client import InputError
from tests.support.reading import edited, golds, workbook

HEADER = ["Question", "Answer"]
BY_NUMBER = {"question": "1", "answer": "2"}


def pairs(problems):
    return [(problem.question, problem.answer) for problem in problems]


def test_windows_1252_is_read_and_reported(reader, caplog):
    assert pairs(reader.case("windows-1252.csv")) == [
        ("An angle of 30° is ½ of another. How large is the other?", "60"),
        ("Zoë pays £3 for 2 pens. What do 6 cost?", "9"),
    ]
    assert "read as Windows-1252" in caplog.text


@pytest.mark.parametrize("question", ["°×÷≤≥π√∑→½²", "Жж中αβ€£—", "x\u00a0×\u00a0y", "é"])
def test_utf8_is_never_taken_for_a_code_page(reader, question):
    assert pairs(reader.file("a.csv", f"question,answer\n{question},1\n")) == [(question, "1")]


@pytest.mark.parametrize(
    ("question", "encoding"), [("Сколько будет два плюс два?", "cp1251"), ("二加二等于几？请回答", "gbk")]
)
def test_another_code_page_is_refused_until_it_is_named(reader, question, encoding):
    content = f"question,answer\n{question},4\n".encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        reader.file("a.csv", content)
    assert pairs(reader.file("a.csv", content, encoding=encoding)) == [(question, "4")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"question,answer\nCaf\xe9,1\nQ,2\n"),
        ("a.jsonl", b'\n{"question": "Caf\xe9", "answer": 1}\n{"question": "Q", "answer": 2}\n'),
    ],
)
def test_a_byte_outside_the_encoding_breaks_only_its_row(reader, name, content):
    with pytest.raises(InputError, match="row 2: its byte 0xe9 is not utf-8"):
        reader.file(name, content, encoding="utf-8")
    assert pairs(reader.file(name, content, encoding="utf-8", skip_broken=True)) == [("Q", "2")]


def test_a_named_encoding_wins_with_a_warning_where_the_file_looks_like_utf8(reader, caplog):
    assert pairs(reader.file("a.csv", "question,answer\né,1\n", encoding="cp1252")) == [("Ã©", "1")]
    assert "but it looks like UTF-8" in caplog.text


def test_a_file_without_a_header_is_read_by_numbers_as_the_refusal_says(reader, caplog):
    with pytest.raises(InputError, match="no header, give numbers: --column question=1 --column answer=2"):
        reader.case("no-header.tsv")
    problems = reader.case("no-header.tsv", columns=BY_NUMBER)
    assert (problems[0].question[:22], golds(problems)) == ("Ein Korb hat 9 Birnen,", ["5", "42", "9"])
    assert "without a header, from row 1" in caplog.text
    problems = reader.case("no-header.csv", columns={"question": "1", "options": "2+3+4+5", "answer": "6"})
    assert (problems[0].question, golds(problems)) == ("Which is a square?\n\nA) 12\nB) 16\nC) 18\nD) 20", list("BCA"))


@pytest.mark.parametrize(
    "content",
    [
        "Q,1\nR,2\n",
        "1,1\nQ,1\nR,2\n",
        "Title\n\nquestion,result\nQ,1\nR,2\n",
        "sep=;\nQ;1\n\nR;2\n",
        workbook(a=[[], ["Q", 1], ["R", 2]]),
    ],
    ids=range(5),
)
def test_numbers_count_columns_with_or_without_a_header(reader, content):
    expected = [("1", "1")] * (content[0] == "1") + [("Q", "1"), ("R", "2")]
    assert pairs(reader.file("a", content, columns=BY_NUMBER)) == expected


def test_a_header_of_numbers_as_pandas_writes_it_still_names_its_columns(reader):
    assert pairs(reader.file("a.csv", "0,1\nQ,7\n", columns={"question": "0", "answer": "1"})) == [("Q", "7")]


def test_reading_goes_on_after_a_bad_quote(reader):
    with pytest.raises(InputError, match=r"row 3: its quotes do not pair up.*--skip-broken"):
        reader.case("one-bad-quote.csv")
    assert pairs(reader.case("one-bad-quote.csv", skip_broken=True)) == [("What is 3+4?", "7"), ("What is 8+9?", "17")]


@pytest.mark.parametrize(
    "broken", ['"Open,2\n', '"Say "hi" now",2\n', '"Two\nlines, here\nand "more",2\n', '"Open\nwith no end\n']
)
@pytest.mark.parametrize("last", ["S", '"S"', '"S\n"'])
def test_the_rows_that_a_bad_quote_swallowed_are_read_and_its_own_lines_are_not(reader, broken, last):
    text = f"question,answer\nQ,1\n{broken}R,3\n{last},4\n"
    assert pairs(reader.file("a.csv", text, skip_broken=True)) == [("Q", "1"), ("R", "3"), ("S", "4")]


def test_reading_goes_on_after_broken_first_lines_and_after_a_number_that_is_no_option(reader):
    good = '{"question": "Q", "answer": 1}\n'
    assert len(reader.file("a.jsonl", '{"question": "Q\n{"answer\n' + 2 * good, skip_broken=True)) == 2
    rows = [{"question": "Q", "options": ["x", "y", "z"], "answer": number} for number in (1, 3, 3, 9)]
    assert golds(reader.rows(*rows, skip_broken=True)) == list("ACC")


def test_a_workbook_gives_what_its_cells_show(reader):
    answers = [42.0, 0.1 + 0.2, 123456789012, 1e-7, "025", 0.25, 1 / 3, -7, True]
    rows = [["My problems"], [], [None, *HEADER, "level", "made"]]
    rows += [[None, "Q", answer, 2, datetime.date(2024, 3, 5), None, "A note."] for answer in answers] + [[]]
    problems = reader.file("a.xlsx", workbook({"C9": "0%", "C10": "# ?/?", "C11": "0;(0)"}, a=rows))
    assert golds(problems) == ["42", "0.3", "123456789012", "0.0000001", "025", "25%", "1/3", "-7", "True"]
    assert (problems[0].question, problems[0].row) == ("Q", 4)
    assert problems[0].extra == {"level": 2, "made": "2024-03-05"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (datetime.date(2024, 1, 2), "is stored as the date or time 2024-01-02"),
        (datetime.time(3, 4), "is stored as the date or time 03:04:00"),
        ("=6*7", "is a formula that was never calculated"),
        ("#DIV/0!", "is the spreadsheet's error #DIV/0!"),
        (12345678901234567890, "is stored as .* and has lost its last digits"),
    ],
)
def test_a_cell_that_the_spreadsheet_changed_is_a_broken_row(reader, answer, cause):
    content = workbook(a=[HEADER, ["Q", 1], ["R", answer]])
    with pytest.raises(InputError, match=f"row 3: its answer {cause}"):
        reader.file("a.xlsx", content)
    assert golds(reader.file("a.xlsx", content, skip_broken=True)) == ["1"]


def test_a_raised_digit_in_excels_shared_strings_is_a_power(reader):
    content = edited(workbook(a=[HEADER, ["Q", 0]]), rb't="inlineStr"><is><t>Q</t></is>', b't="s"><v>0</v>')
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = b'<Override PartName="/xl/sharedStrings.xml" ContentType="%s"/></Types>' % kind
    file = io.BytesIO(edited(content, b"</Types>", entry, "[Content_Types].xml"))
    runs = '<r><t>Solve x</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>2</t></r><r><t>=0</t></r>'
    with zipfile.ZipFile(file, "a") as archive:
        namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        archive.writestr("xl/sharedStrings.xml", f'<sst xmlns="{namespace}"><si>{runs}</si></sst>')
    assert pairs(reader.file("a.xlsx", file.getvalue())) == [("Solve x^{2}=0", "0")]


def test_numbers_as_other_countries_spell_them_are_reported_and_read_with_the_decimal_mark(reader, caplog):
    text = "question\tanswer\nQ\t3,5\nR\t1\xa0234,5\nS\t1.250\n"
    assert golds(reader.file("a.tsv", text, decimal_mark=",")) == ["3.5", "1234.5", "1250"]
    assert golds(reader.file("a.csv", 'question,answer\nQ,"1,250"\n')) == ["1,250"]
    assert not caplog.text
    assert golds(reader.file("a.tsv", text))[0] == "3,5"
    assert "in 2 rows the answer is read as a list (row 2: 3,5" in caplog.text


def test_what_a_spreadsheet_added_or_changed_is_reported_whenever_the_file_is_read(reader, caplog):
    assert len(reader.case("from-a-spreadsheet.csv")) == 4
    assert all(
        part in caplog.text for part in ("row 3: its answer (7)", "row 4: its answer 1.23457E+11", "row 5: 'Total'")
    )


def test_a_formula_gives_its_stored_result(reader):
    content = edited(workbook(a=[HEADER, ["Q", "=6*7"]]), rb"<v ?/>|<v></v>", b"<v>42</v>")
    assert golds(reader.file("a.xlsx", content)) == ["42"]


def test_of_several_sheets_the_one_with_problems_is_read_or_one_must_be_picked(reader, caplog):
    notes, one, two = [["Read me"]], [HEADER, ["Q", 1]], [HEADER, ["Q", 2]]
    assert golds(reader.file("a.xlsx", workbook(notes=notes, one=one))) == ["1"]
    assert "only one is read" in caplog.text
    assert golds(reader.file("a.xlsx", workbook(test=one, Train=two))) == ["2"]
    with pytest.raises(InputError, match=r"several sheets .* \(one, two\). Pick one, as in .*a.xlsx@one"):
        reader.file("a.xlsx", workbook(one=one, two=two))
    assert golds(reader.file("a.xlsx", workbook(one=one, two=two), "@two")) == ["2"]
    with pytest.raises(InputError, match=r"no such sheet\. Its sheets are one"):
        reader.file("a.xlsx", workbook(one=one), "@two")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (b"</sheetData>", b"", "damaged workbook"),
        (b"^", b'<!DOCTYPE x [<!ENTITY a "aaaa">]>', "damaged workbook"),
    ],
    ids=["cut", "entity"],
)
def test_a_damaged_workbook_is_refused(reader, pattern, replacement, message):
    with pytest.raises(InputError, match=message):
        reader.file("a.xlsx", edited(workbook(a=[HEADER, ["Q", 1]]), pattern, replacement))


def test_a_workbook_that_unpacks_without_end_is_refused(reader):
    with pytest.raises(InputError, match="unpacks to over 200 times its size"):
        reader.file("a.xlsx", edited(workbook(a=[HEADER, ["Q", 1]]), b"<sheetData>", lambda _: b" " * 70_000_000))
