"""A table gives the same values however it was saved, or a message with the line."""

import bz2
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ermas
from ermas_envs.economy.wages import read_wages
from ermas_envs.errors import InputError
from ermas_envs.pandemic import regions
from ermas_envs.tables import cells
from ermas_envs.tables.numbers import readings
from ermas_envs.tables.table import TableFile
from ermas_envs.text_files import decode

CLEAN = "name,wage,weight\nZoë,12.5,1200\nBo,1500.75,0.5\n"
VALUES = [12.5, 1500.75], [1200, 0.5]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="wages.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def read(path):
    table = TableFile(path)
    return table.numbers("wage").tolist(), table.numbers("weight", minimum=0).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , ").replace("\n", ",\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Wages; hourly\nYear,2024\n\n" + CLEAN,
        "\n" * 200 + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("Zoë", '"Lee; Ann, Dr"'),
        CLEAN.replace("weight", "Weights"),
        ",wage,weight\n0,12.5,1200\n1,1500.75,0.5",
        "Year,2024\nwage,weight\n12.5,1200\n1500.75,0.5",
        "2019,wage,weight\n7,12.5,1200\n8,1500.75,0.5",
        "note,wage,weight\n3;4,12.5,1200\n5;6,1500.75,0.5",
        'wage,weight\n$12.50,"1,200"\n"$1,500.75",50%',
        "wage;weight\n12,50 €;1.200\n1.500,75 €;0,5",
        "wage;weight\n12,5;1\N{NO-BREAK SPACE}200\n1 500,75;0,5",
        "wage;weight\n12.5;1'200\n1’500.75;.5",
    ],
)
def test_ordinary_ways_to_write_a_file_give_the_same_numbers(saved, text):
    assert read(saved(text)) == VALUES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.csv", CLEAN.encode("cp1252")),
        ("unicode.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("mac.csv", CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}")),
        ("wages.csv.gz", gzip.compress(CLEAN.encode("cp1252"))),
        ("wages.csv.bz2", bz2.compress(CLEAN.encode())),
    ],
    ids=["cp1252", "utf-16", "decomposed", "gzip", "bzip2"],  # gzip's bytes hold the time
)
def test_encodings_and_compression_change_no_word_or_number(saved, name, content):
    assert read(saved(content, name)) == VALUES
    assert TableFile(saved(content, name)).texts("name") == ["Zoë", "Bo"]


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "parquet", "zip"])
def test_what_pandas_saves_is_read(tmp_path, suffix):
    frame = pd.read_csv(io.StringIO(CLEAN)).assign(rate=np.array([1.125, 2.5], np.float32))
    frame = frame.assign(third=[1.125, 7], coded=["1,5", "2,5"]).set_index("name")
    writers = {"xlsx": "to_excel", "dta": "to_stata", "parquet": "to_parquet", "zip": "to_csv"}
    if suffix == "zip":
        frame = frame.drop(columns="coded")
    getattr(frame, writers[suffix])(path := tmp_path / f"wages.{suffix}")
    table = TableFile(path)
    assert read(path) == VALUES
    assert table.texts("name") == ["Zoë", "Bo"]
    assert table.numbers("rate").tolist() == [1.125, 2.5]
    assert table.numbers("third").tolist() == [1.125, 7]


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "wages.xlsx") as book:
        pd.DataFrame({"Notes": ["Hourly wages"]}).to_excel(book, sheet_name="About", index=False)
        pd.read_csv(io.StringIO(CLEAN)).to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    assert read(tmp_path / "wages.xlsx") == VALUES


def test_a_format_whose_package_is_missing_gives_the_install_command(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "xlrd", None)
    with pytest.raises(InputError, match=r"run: pip install xlrd$"):
        TableFile(saved(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "old.xls"))


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "parquet", "csv.gz", "zip"])
def test_a_damaged_file_is_named(saved, suffix):
    with pytest.raises(InputError, match=f"wages.{suffix}: cannot read"):
        TableFile(saved(CLEAN, f"wages.{suffix}"))


def test_the_limit_holds_for_what_a_compressed_file_holds(saved, monkeypatch):
    monkeypatch.setattr(cells, "MAX_BYTES", 10**6)
    with pytest.raises(InputError, match="is over 1 MB"):
        TableFile(saved(gzip.compress(b"wage\n" + b"1\n" * 10**6), "wages.csv.gz"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wage\n1.125\n20\n", [1.125, 20]),
        ("wage\n1.200\n2.500\n", [1.2, 2.5]),
        ("wage\n12,5\n1.200\n", [12.5, 1200]),
        ('wage\n"1,200"\n"12,500.50"\n', [1200, 12500.5]),
        ('wage\n"1,20,000"\n-$3\n1E+03\n7.1%\n', [120000, -3, 1000, 0.071]),
        ('wage\n"$1,200"\n$800\n', [1200, 800]),
        ("wage;weight\n1.200;0.5\n", [1.2]),
        ("name,wage\nA,2\nB,1\nC,1\n", [2, 1, 1]),
        ("name,wage\nAll others,50\nTotal Energies,30\nSumter,20\n", [50, 30, 20]),
    ],
)
def test_numbers_are_read_as_the_rest_of_the_file_shows(saved, text, expected):
    assert TableFile(saved(text)).numbers("wage").tolist() == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.text("aZ09,.\n é€ε茶🔧\x1b"))
def test_what_python_writes_is_read_back_exactly(number, text):
    assert readings(repr(number))["."] == number
    assert readings(f"{number:,.2f}")["."] == float(f"{number:.2f}")
    assert decode(text.encode()) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("wage", "pay"), r":1: there is no column 'wage'.*'name', 'pay', 'weight'"),
        ("Title\n\n" + CLEAN.replace("1500.75", "n/a"), ":5: the column wage holds 'n/a'"),
        (CLEAN.replace("Zoë", '"Z\nB"').replace("0.5", "x"), ":4: the column weight holds 'x'"),
        (CLEAN.replace("12.5", "NaN"), ":2: the column wage holds 'NaN'"),
        (CLEAN.replace("12.5", "1e999"), ":2: the column wage holds '1e999'"),
        (CLEAN.replace(",0.5", ""), ":3: the column weight is empty"),
        (CLEAN.replace("0.5", "-1"), ":3: the column weight holds -1, but must be at least 0"),
        (CLEAN.replace("1500", "1,500"), ":3: has 4 values, but the header on line 1 has 3"),
        (CLEAN.replace("\n", "\n,USD,people\n", 1), ":2: the column wage holds 'USD'"),
        ("wage;weight\n1,250;1\n", ":2: 1,250 in the column wage could be 1250 or a decimal"),
        ("wage;weight\n12;1.200\n45;800\n", ":2: 1.200 in the column weight could be 1200"),
        ("wage\tweight\n12\t1.234\n", ":2: 1.234 in the column weight could be 1234"),
        ("wage,weight\n12,800\n45,1.200\n", ":3: 1.200 in the column weight could be 1200"),
        (CLEAN + "Total,1513.25,1200.5\n", ":4: is a row of totals"),
        ("wage,weight,group\n15,3,TOTAL:\n10,1,a\n20,2,b\n", ":2: is a row of totals"),
        ("group,wage,weight\na,1,1\nNorth total,1,1\nb,2,2\n", ":3: is a row of totals"),
        ("group,wage,weight\nAll households,15,3\na,10,1\nb,20,2\n", ":2: is a row of totals"),
        ("group,wage,weight\na,10,1\nb,20,2\n,15,3\n", ":4: is a row of totals"),
        ("land,wage,weight\nUK,9,6701\na,9,5650\nb,8,544\nc,7,507\n", ":2: is a row of totals"),
        ("wage\nn/a\n3\n", ":2: has 'n/a' where the numbers below the header on line 1"),
        ('wage,weight,name\n1,1,"Ann\n2,1,Bo\n', ":2: a quotation mark opens here"),
        ('wage,weight,name\n1,1,"Ann\n2,1,Bo"\n', ":2: a quotation mark opens here"),
        (CLEAN.replace("name", "wage"), ":1: 2 columns are called wage"),
        ("12.5,1\n3,1\n", ":1: has a number, but no header"),
        ("wage,weight\n", "holds no numbers"),
        ("", "holds no numbers"),
    ],
)
def test_a_fault_is_named_with_its_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text))


def test_booleans_and_coded_labels_reach_a_mechanism_as_from_a_data_frame(saved):
    def outcome(parameters, types, trains):
        grant = parameters["grant"] * (types["school"] == "1. Primary") * types["member"]
        return trains * (grant - 0.5), (trains * (types["age"] != "55+")).sum(axis=-1)

    text = "school,age,member\n1. Primary,18-24,TRUE\n1. Primary,18-24,FALSE\n"
    text += "2. Degree,25-54,TRUE\n1. Primary,55+,TRUE\n"
    for types in (saved(text), pd.read_csv(io.StringIO(text))):
        mechanism = ermas.Mechanism(outcome, {"grant": (0, 1)}, types, None, [0, 1])
        (point,) = ermas.audit(mechanism, [0], parameters={"grant": 0.8}).curve
        assert point["worst_case"] == pytest.approx(0.25)


def test_wages_take_weights_in_the_plural(saved):
    wages = read_wages(saved("wage,weights\n10,99\n100,1\n"), 1)
    assert wages.shares.tolist() == pytest.approx([0.99, 1])


@pytest.mark.parametrize("name", ["wieght", "Sample weight", "PERWT", "count", "N", "frequency"])
def test_weights_under_another_name_are_not_ignored(saved, name):
    with pytest.raises(InputError, match=f"has a column '{name}', but none called weight"):
        read_wages(saved(f"wage,{name}\n10,99\n100,1\n"), 1)


def test_other_columns_leave_the_wages_equally_likely(saved, caplog):
    wages = read_wages(saved("county,wage,age\nKent,10,30\nEssex,100,40\n"), 1)
    assert wages.shares.tolist() == [0.5, 1]
    assert "every row counts equally. If a column such as 'age'" in caplog.text


def test_a_total_is_no_region(saved):
    text = "name,population,contact_rate\nTotal,300,0.25\nNorth,100,0.2\nSouth,200,0.3\n"
    with pytest.raises(InputError, match=":2: is a row of totals"):
        regions.read(saved(text))
