"""Delimited text in the forms that users save."""

import csv
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jaxpl.errors import InputError
from jaxpl.io import delimited_text
from jaxpl.io.reader import read_table

CLEAN = "id,SEPT2,TNFα,NA\n007,1.5,-2,3\nNA,0.25,,4\n9,7,8,0.001\n"
VALUES = [[1.5, -2, 3], [0.25, np.nan, 4], [7, 8, 0.001]]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_content


VARIANTS = {
    "clean": CLEAN,
    "quoted ids": CLEAN.replace("007", '"007"').replace("\nNA,", '\n"NA",'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned spaces": "  " + CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": 'id,SEPT2,TNFα,NA\n"007","1,5",-2,3\nNA,"0,25",,4\n9,7,8,"0,001"\n',
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Dataset 3, spring\n\n" + CLEAN,
    "padded title": "Dataset 3,,,\nRows,3,,\n,,,\n" + CLEAN,
    "group names": ",genes,,other\n" + CLEAN,
    "comments": '# a 5" dish; 1, 2\n' + CLEAN + "# end\n",
    "commented header": "# " + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separators in one row": CLEAN.replace(",4\n", ",4,,\n"),
    "trailing separators in the first row": CLEAN.replace(",3\n", ",3,,\n"),
    "spaces": CLEAN.replace(",", ", "),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "totals": CLEAN + "Total,8.75,6,7.001\n",
    "ids last": "SEPT2,TNFα,NA,id\n1.5,-2,3,007\n0.25,,4,NA\n7,8,0.001,9\n",
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "NaN", "#N/A", ".", "null")},
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_file_variant_equals_clean_file(read_content, content):
    table = read_content(content)
    assert list(table.index) == ["007", "NA", "9"]
    assert list(table.columns) == ["SEPT2", "TNFα", "NA"]
    np.testing.assert_array_equal(table.to_numpy(), VALUES, strict=True)


def test_several_chunks_preserve_digits_missing_values_and_text(read_content):
    values = np.random.default_rng(0).standard_normal((4000, 100))
    values[1500:, 1][::7] = np.nan
    table = pd.DataFrame(values).add_prefix("x").assign(flag=np.where(np.arange(4000) > 3990, "True", ""))
    actual = read_content(table.to_csv(index_label="id"))
    np.testing.assert_array_equal(actual.iloc[:, :100], values)
    assert actual["flag"].dropna().tolist() == ["True"] * 9


@pytest.mark.parametrize("cell", ["2.5", "NA", "-99"])
def test_wide_table_keeps_every_digit_and_missing_value(read_content, cell):
    values = np.random.default_rng(0).standard_normal((3, 1100))
    values[2, 7] = 2.5
    content = pd.DataFrame(values).add_prefix("x").to_csv(index_label="id").replace(",2.5,", f",{cell},")
    values[2, 7] = 2.5 if cell == "2.5" else np.nan
    np.testing.assert_array_equal(read_content(content, missing_values=["-99"]), values)


def test_nul_character_is_located(read_content):
    with pytest.raises(InputError, match="row 3 has a NUL character"):
        read_content(CLEAN.replace("0.25", "0.2\x005"), encoding="utf-8")


def test_gzip_and_windows_encoding(read_content):
    np.testing.assert_array_equal(read_content(gzip.compress(CLEAN.encode()), "t.CSV.GZ"), VALUES)
    assert list(read_content("id;Größe;µg\n1;2;3\n2;4;5\n".encode("cp1252"))) == ["Größe", "µg"]


@pytest.mark.parametrize("name", ["Müller", "é", "°C ±", "it’s €", "TNFα", "年龄"])
@pytest.mark.parametrize("rows_above", [0, 30_000])
def test_one_non_ascii_name_determines_encoding(read_content, name, rows_above):
    content = "id,a\n" + "".join(f"s{i},0.5\n" for i in range(rows_above)) + f"{name},1\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        if name.encode(encoding, "ignore").decode(encoding) == name:
            assert read_content(content.encode(encoding)).index[-1] == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_invalid_byte_in_given_encoding_is_located(read_content, encoding):
    with pytest.raises(InputError, match=r"row 5: the last character of 'Ren\?' is not valid utf-8"):
        read_content(CLEAN.encode(encoding) + b"Ren\xe9,1,2,3\n", encoding="utf-8")


def test_encoding_option_overrides_detection(read_content):
    content = "id,年龄,体重\nx,1,2\ny,3,4\n"
    assert "Decoded the text as Windows-1252" in read_content(content.encode("gbk")).attrs["notes"][0]
    for encoding in ("gbk", "utf-16-le"):
        assert list(read_content(content.encode(encoding), encoding=encoding)) == ["年龄", "体重"]
    assert read_content(content.encode("utf-8-sig"), encoding="utf-8").index.name == "id"


@pytest.mark.parametrize(("character", "separator"), [(":", ":"), (",", ","), ("\t", "tab"), ("\t", "\\t")])
def test_separator_option_overrides_detection(read_content, character, separator):
    content = "id,a,taxon\nx,1,k;p\ny,3,k;q\nz,4,k;p\n".replace(",", character)
    assert read_content(content, separator=separator).to_dict("list") == {
        "a": [1, 3, 4],
        "taxon": ["k;p", "k;q", "k;p"],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "utf-9"}, "--encoding .* not 'utf-9'"),
        ({"separator": ",,"}, "--separator .* not ',,'"),
        ({"separator": ";"}, "separated by ';'"),
    ],
)
def test_invalid_encoding_or_separator_is_rejected(read_content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(CLEAN, **options)


def test_unquoted_cell_above_csv_field_limit_is_read(read_content):
    content = f"id,a,evidence\nx,1,{'e' * 2 * csv.field_size_limit()}\ny,2,f\n"
    assert read_content(content, exclude=["evidence"])["a"].tolist() == [1, 2]


def test_zero_padded_codes_stay_text(read_content):
    table = read_content("id,site,age,dose\nw,007,05,00.5\nx,012,7,1\ny,NA,31,2\nz,120,45,3\n")
    assert table.fillna("missing").to_dict("list") == {
        "site": ["007", "012", "missing", "120"],
        "age": [5, 7, 31, 45],
        "dose": [0.5, 1, 2, 3],
    }


def test_unrequested_inferred_ids_may_repeat(read_content):
    content = "time,a,b\n" + "".join(f"10:{min(i, 18)},{i},1\n" for i in range(20))
    assert read_content(content, columns=["a", "b"], features_in_rows=False).shape == (20, 2)


def test_quoted_cells_hold_separators_and_line_breaks(read_content):
    assert list(read_content('id,"a, b","two\nlines"\n1,2,3\n2,4,5\n')) == ["a, b", "two lines"]


def test_notes_list_skipped_rows(read_content):
    assert read_content(CLEAN).attrs["notes"] == []
    assert read_content("Title\n" + CLEAN.replace("\n9", "\n\n9") + "Total,1,2,3\n").attrs["notes"] == [
        "Skipped 1 line of titles or comments above row 2.",
        "Skipped 1 empty row.",
        "Skipped row 7, 'Total', as a summary of the rows above it.",
    ]


def test_sample_with_no_values_is_kept(read_content):
    table = read_content("id,a,b\nx,,\ny,1,2\nz,3,4\n")
    np.testing.assert_array_equal(table, [[np.nan, np.nan], [1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("content", "first"),
    [("1.5,2\n3,4\n", [1.5, 2]), ("0,1,1\n1,0,1\n", [0, 1, 1]), ("0,1,2\n1,0,2\n", [0, 1, 2])],
)
def test_file_without_header_keeps_its_first_row(read_content, content, first):
    table = read_content(content)
    assert table.iloc[0].tolist() == first
    assert "holds numbers, not names" in table.attrs["notes"][0]


def test_numbers_can_be_names(read_content):
    assert list(read_content("id,400.5,401\na,1,2\nb,3,4\n")) == ["400.5", "401"]
    assert read_content("0,1,2,3\n0.5,1,2,3\n4,5,6,7\n").shape == (2, 4)
    assert read_content(",0,1\n0,0.5,1\n1,2,3\n").to_numpy().tolist() == [[0.5, 1], [2, 3]]


def test_text_columns_stay_text(read_content):
    table = read_content("sad,age,batch,ok\nyes,31,1_2,TRUE\nNA,45,1_3,FALSE\nno,27,1_2,TRUE\n")
    assert list(table.index) == [0, 1, 2]
    assert table.fillna("missing").to_dict("list") == {
        "sad": ["yes", "missing", "no"],
        "age": [31.0, 45.0, 27.0],
        "batch": ["1_2", "1_3", "1_2"],
        "ok": ["TRUE", "FALSE", "TRUE"],
    }


def test_missing_values_match_by_value_except_in_ids(read_content):
    table = read_content("id,a,b\n0,-99.0,0\n1,refused,2\n", missing_values=["-99", "0", "refused"])
    assert list(table.index) == ["0", "1"]
    np.testing.assert_array_equal(table, [[np.nan, np.nan], [np.nan, 2]])
    np.testing.assert_array_equal(read_content("id,a,b\nx,10,2\n", missing_values=["1_0"]), [[10, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("0.25", "low"), r"t.csv, row 5, column 'SEPT2': 'low' is not a number"),
        ("gene,a,b\nx,1,2\ny,3,low\nz,5,6\n", "row 3, column 'b': 'low'"),
        ("gene,a,b,c\nx,1,2,nd\ny,3,4,nd\nz,5,6,7\n", "row 2, column 'c': 'nd'"),
        (CLEAN.replace(",,4", ","), "row 3, column 'NA': the row ends after 3 cells"),
        (CLEAN.replace(",,4", ",,4,5"), "row 3, column 5: '5' is beyond"),
        (CLEAN.replace("\n9,", "\n007,"), "row 4, column 'id': sample id '007' is also in row 2"),
        (CLEAN.replace("\n9,", "\n,"), "row 4, column 'id': the sample has no id"),
        (CLEAN.replace("TNFα", "SEPT2"), "'SEPT2' in both column 2 and column 3"),
        (CLEAN.replace("TNFα", ""), "column 3 has no name"),
        (CLEAN.replace("0.25", "-Inf"), "row 3, column 'SEPT2': the value is infinite"),
        (CLEAN.replace("0.25", '"0.25'), "row 3: a quote"),
        ("gene,a,b\n,mg,mg\nx,1,2\ny,3,4\nz,5,6\n", "row 2 has text but no id"),
        ("id\ta\nx\t1,200\ny\t3,400\n", "'1,200' is not a number: write it with no thousands"),
        ("id;a;b\nx;1.200;0,5\ny;3;1,5\n", "'1.200' is not a number"),
        ("id,a,b\n", "holds no data"),
        ("", "holds no data"),
        ("a\n1\n2\n", "no separator"),
        (b"PK\x03\x04\x00\x00,,", "is a binary file"),
    ],
)
def test_error_names_location_and_cause(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_oversized_or_truncated_gzip_is_rejected(read_content, monkeypatch):
    with pytest.raises(InputError, match="check that it is complete"):
        read_content(gzip.compress(CLEAN.encode())[:-12], "t.csv.gz")
    monkeypatch.setattr(delimited_text, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_content(gzip.compress(b"1,2\n" * 1000), "t.csv.gz")


def test_columns_and_exclude(read_content):
    content = "id,q1,q2,q[1],remark\nx,1,2,3,4\ny,5,6,7,odd\n"
    assert list(read_content(content, columns=["q?"])) == ["q1", "q2"]
    assert list(read_content(content, columns=["q[1]"])) == ["q[1]"]
    table = read_content(content, exclude="remark")
    assert table.loc["y"].tolist() == [5, 6, 7]
    assert table.attrs["notes"] == ["Left out as asked: 'remark'."]
    with pytest.raises(InputError, match="--exclude .*matches 'q3'"):
        read_content(content, exclude=["q3"])


def test_reading_does_not_import_jax():
    code = "import sys, jaxpl.io.reader; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("delimiter", [",", "\t", "1 "])
def test_line_above_column_limit_is_rejected(read_content, monkeypatch, delimiter):
    monkeypatch.setattr(delimited_text, "MAX_COLUMNS", 1000)
    with pytest.raises(InputError, match="row 1 is above the limit of 1,000 columns"):
        read_content("a" + delimiter * 1001)
    assert read_content("id" + " " * 1001 + "a b\nx 1 2\ny 3 4\n").shape == (2, 2)


@pytest.mark.parametrize("name", ["t.bin", "t.csv", "t.h5ad.gz"])
def test_binary_file_gets_no_advice_for_text(read_content, name):
    content = np.random.default_rng(0).bytes(2000)
    with pytest.raises(InputError, match="is a binary file") as error:
        read_content(gzip.compress(content) if name.endswith(".gz") else content, name)
    assert "retype" not in str(error.value) and "UTF-8" not in str(error.value)
