import pytest

from app.visiting import Visitor
from eranos.app.serving import working_in


@pytest.fixture
def visitor(tmp_path):
    with working_in(tmp_path / "work"):
        yield (one := Visitor())
        one.jobs.close()
