"""A CSV file gives the same numbers however it was saved, or a message with the line."""

import pytest

from ermas_envs.csv_tables import CsvTable
from ermas_envs.errors import InputError

CLEAN = "name,wage,weight\nAnn,12.5,1200\nBo,1500.75,0.5\n"


def read(tmp_path, text):
    path = tmp_path / "wages.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    table = CsvTable(path)
    return table.numbers("wage").tolist(), table.numbers("weight", minimum=0).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , ").replace("\n", ",\r\n"),
        "\ufeff" + CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Wages; hourly\nYear,2024\n\n" + CLEAN,
        CLEAN.replace("Ann", '"Lee; Ann, Dr"'),
        ",wage,weight\n0,12.5,1200\n1,1500.75,0.5",
    ],
)
def test_ordinary_ways_to_save_a_file_give_the_same_numbers(tmp_path, text):
    assert read(tmp_path, text) == ([12.5, 1500.75], [1200, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("wage", "pay"), r":1: there is no column 'wage'.*'name', 'pay', 'weight'"),
        ("Title\n\n" + CLEAN.replace("1500.75", "n/a"), ":5: the column wage holds 'n/a'"),
        (CLEAN.replace("12.5", "NaN"), ":2: the column wage holds 'NaN'"),
        (CLEAN.replace(",0.5", ""), ":3: the column weight is empty"),
        (CLEAN.replace("0.5", "-1"), ":3: the column weight holds -1, but must be at least 0"),
        (CLEAN.replace("1500", "1,500"), ":3: has 4 values, but the header on line 1 has 3"),
        ("wage;weight\n1,250;1\n", ":2: 1,250 in the column wage could be 1250 or a decimal"),
        ("wage;weight\n1.250;0,5\n", ":2: 1.250 in the column wage could be 1250 or a decimal"),
        (CLEAN + "Total,1513.25,1200.5\n", ":4: is a row of totals"),
        ("wage\nn/a\n3\n", ":2: has 'n/a' where the numbers below the header on line 1"),
        ('wage,weight,name\n1,1,"Ann\n2,1,Bo\n', ":2: a quotation mark opens here"),
        (CLEAN.replace("name", "wage"), ":1: 2 columns are called wage"),
        ("12.5,1\n3,1\n", ":1: has a number, but no header"),
        ("wage,weight\n", "holds no numbers"),
        (CLEAN.encode("utf-16"), "Save it as CSV in UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
