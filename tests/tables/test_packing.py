"""A zip or a gzip that holds one table, of any format."""

import gzip
from zipfile import ZIP_BZIP2, ZIP_STORED

import pytest

import eranos
from helpers import flats, rents
from saving import ods, parquet, rows_of, workbook, xls, zipped
from saving_statistical import sas, spss, stata

TABLE = flats(30)
CSV = TABLE.to_csv(index=False).encode()
FILES = {
    "rents.csv": CSV,
    "rents.txt": TABLE.to_string().encode("utf-16"),
    "rents.xlsx": workbook(rows_of(TABLE)),
    "rents.xls": xls(rows_of(TABLE)),
    "rents.ods": ods(rows_of(TABLE)),
    "rents.parquet": parquet(TABLE),
    "rents.dta": stata(TABLE),
    "rents.sav": spss(TABLE),
    "RENTS.SAS7BDAT": sas(TABLE),
    "rents": CSV,
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_of_any_format(write, assert_clean, name):
    assert_clean(write(zipped({name: FILES[name], "README": "Rents of 2024"})))
    assert_clean(write(gzip.compress(FILES[name])))


BESIDE = {
    "macOS": ["data/", "__MACOSX/", "__MACOSX/data/._rents.csv", "data/.DS_Store"],
    "Windows": ["data\\Thumbs.db", "desktop.ini", "data\\~$rents.xlsx"],
    "papers": [
        "README.txt",
        "LICENSE.txt",
        "Codebook.xlsx",
        "data_dictionary.csv",
        "fit.R",
        "a.pdf",
    ],
}


@pytest.mark.parametrize("beside", BESIDE)
def test_what_lies_beside_it_is_passed_over(write, assert_clean, beside):
    path = write(zipped({**dict.fromkeys(BESIDE[beside], ""), "data/rents.csv": CSV}, ZIP_STORED))
    assert_clean(path)
    assert "file 'data/rents.csv'" in str(eranos.check(rents(), path))


def with_password(content):
    at = content.index(b"PK\x01\x02") + 8
    return content[:at] + b"\x01" + content[at + 1 :]


ONE = zipped({"rents.csv": CSV}, ZIP_STORED)
REFUSED = {
    "2 files that could be the table: '2023.csv'.*'old/2024.txt'": zipped(
        {"2023.csv": CSV, "old/2024.txt": CSV}
    ),
    "no file is named as a table.*'a.pdf'": zipped({"a.pdf": "", "b.png": ""}),
    "it holds none": zipped({}),
    "holds another archive": zipped({"inner.zip": ONE}),
    "another archive. Unpack it": zipped({"rents.csv.gz": gzip.compress(CSV)}),
    "has a password": with_password(ONE),
    "another method": zipped({"rents.csv": CSV}, ZIP_BZIP2),
    "cut short": ONE[:-40],
    "or damaged": ONE.replace(b"Oslo", b"Olso", 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(assert_refused, message):
    assert_refused(REFUSED[message], message)
