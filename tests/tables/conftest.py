import pytest

import eranos
from eranos import InputError
from eranos.tables.cells import as_written
from eranos.tables.opening import open_table
from eranos.tables.source import Wanted
from helpers import exact_total, flats, rents


@pytest.fixture
def write(tmp_path):
    def write(content, name="table"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def assert_clean():
    """That a table gives the sums of `flats(30)`, or of another frame, with no warning."""

    def check(table, expected=None):
        total = exact_total(rents(), flats(30) if expected is None else expected)
        assert (exact_total(rents(), table).gram == total.gram).all()
        report = eranos.check(rents(), table)
        assert report.rows == 30
        assert expected is not None or not report.warnings

    return check


@pytest.fixture
def assert_refused(write):
    def check(content, message, **options):
        with pytest.raises(InputError, match=message) as refusal:
            eranos.check(rents(), eranos.TableFile(path := write(content), **options))
        assert str(path) in str(refusal.value)

    return check


@pytest.fixture
def cells(write):
    """The named columns of a file's bytes, as they are written, or else all its columns."""

    def read(content, *names, others=False, **options):
        wanted = Wanted(names, others=others or not names)
        source = open_table(eranos.TableFile(write(content), **options), wanted)
        chunks = [chunk.cells for chunk in source.chunks(())]
        return {
            name: [cell for one in chunks for cell in as_written(one[name]).to_pylist()]
            for name in source.columns
        }

    return read
