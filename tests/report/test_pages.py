"""What holds for every page and plot."""

import re

import pytest
from matplotlib import pyplot

import eranos
from report.parties import NAME, PAGES, TABLES


@pytest.mark.slow
def test_every_page_in_a_browser(browser, folder):
    for path, figures in PAGES.items():
        for width in (1200, 360):
            page, heard = browser.new_page(viewport={"width": width, "height": 800}), []
            for event in ("console", "pageerror", "dialog", "request"):
                page.on(event, lambda one, heard=heard: heard.append(getattr(one, "url", one)))
            page.goto(address := (folder / path).as_uri())
            assert heard == [address]
            assert page.locator("figure svg:visible").count() == figures
            assert page.locator("table tbody tr").count() >= 3
            assert page.locator("b, script").count() == 0
            assert NAME in page.inner_text("body")
            assert page.inner_text(".decision").endswith(".")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if figures > 1:
                assert page.locator("svg text", has_text=NAME).count()
        assert page.pdf().startswith(b"%PDF")


def test_only_what_is_not_private_says_so(folder):
    said = [bool(re.search("not private", (folder / path).read_text("utf-8"))) for path in PAGES]
    assert said == [False, False, True, True, False, False]


def test_exported_names_are_no_formulas(folder):
    for path in ("sweep/repeats.csv", "plan/curves.csv"):
        assert "'=$south$" in (text := (folder / path).read_text("utf-8"))
        assert not re.search("(^|,)=", text, re.MULTILINE)


def test_a_plot_has_every_party_and_an_unknown_kind_is_refused(results):
    ax = results["plan"].plot(kind="epsilon")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(TABLES)
    pyplot.close(ax.figure)
    for result in results.values():
        with pytest.raises(eranos.InputError, match="no plot 'pie'"):
            result.plot(kind="pie")
