import os
import shutil

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import eranos
from entropy import seeded
from eranos.cli import main
from helpers import rents, three_releases

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("real_noise"):
        return (yield)
    with seeded(item.nodeid):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    """By the fixture's name, since any test may be the first to ask for it."""
    with seeded(fixturedef.argname):
        return (yield)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and give what it printed."""

    def run(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, words)))
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def ledger(tmp_path):
    return eranos.Ledger(tmp_path / "people.ledger", budget=100)


@pytest.fixture(scope="session")
def settlement():
    return eranos.settle(rents(), three_releases(rents()), rng=0)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chrome")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)
