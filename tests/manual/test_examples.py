"""Every block of every page runs. A page starts in an empty folder, unless it is prepared here."""

import re
import warnings
from pathlib import Path

import pytest

import eranos
from helpers import flats, patients, rents, seeded_release, wards
from manual.pages import PAGES, Block, blocks, commands, prose
from manual.reader import ACTIONS, NOT_RUN, Reader, shows


def released(study, *names, folder="."):
    for seed, name in enumerate(names, start=len(folder)):
        seeded_release(study, flats(600, seed), name, rng=seed).save(Path(folder, f"{name}.json"))


def data(reader):
    for seed, name in enumerate(["north", "south", "held"]):
        patients(80, seed).rename(columns={"died": "ill"}).to_csv(f"{name}.csv", index=False)


def network(reader):
    rents().save("study.toml")
    released(rents(), "north", "south")
    for seed, name in enumerate(["north", "south"]):
        flats(600, seed).to_csv(f"{name}.csv", index=False)


def training(reader):
    wards().save("study.toml")
    for seed, name in enumerate(["public", "north", "south", "new"]):
        patients(400, seed).to_csv(f"{name}.csv", index=False)


def vertical(reader):
    table = patients(300).rename(columns={"died": "defaulted"}).rename_axis("customer")
    for name, column in {"bank": "defaulted", "shop": "age", "phone": "smoker"}.items():
        table[[column]].to_csv(f"{name}.csv")


def counting(reader):
    reader.python(blocks("docs/vertical.md")[0], "docs/vertical.md")


def refining(reader):
    wards().save("study.toml")
    for seed, name in enumerate(["north", "south"]):
        patients(3000, seed).to_csv(f"{name}.csv", index=False)


def several_rounds(reader):
    rents().save("study.toml")
    released(rents(), "west", folder="new-releases")
    first = [seeded_release(rents(), flats(600), "north")]
    eranos.settle(rents(), first, rng=0).save("2025")


PREPARED = {
    "docs/data.md": data,
    "docs/network.md": network,
    "docs/pay.md": network,
    "docs/training.md": training,
    "docs/vertical.md": vertical,
    "protocols/counting.md": counting,
    "protocols/dp-sgd.md": refining,
    "protocols/refining.md": refining,
    "protocols/several-rounds.md": several_rounds,
}
# Besides the output that a page shows in its `text` blocks.
PRINTED = {
    "README.md": "The releases are worth",
    "docs/auditing.md": "Failed: symmetry and stability",
    "docs/boxes.md": "not private",
    "docs/data.md": r"\ncareless .*They disagree",
    "docs/describing.md": "Table 1 of.*Log-rank",
    "docs/games.md": "666.6[67].*Exact values from 8",
    "docs/horizontal.md": r"\nc +-.*ceiling +reward",
    "docs/inference.md": "Texas",
    "docs/matching.md": "Matched",
    "docs/network.md": "after round 1.*after round 1.*signature: held.*signature: held.*4 of 4",
    "docs/probes.md": "privacy: none",
    "docs/python.md": "[Yy]our share is",
    "docs/survival.md": r"alcohol=1:time.*age per 10.*Wrote 482 predictions",
    "docs/training.md": "Wrote 400 predictions.*PeftModel",
    "docs/transformers.md": r"\ATrue\nTrue\nTrue\n\Z",
    "docs/tuning.md": "Plan for",
    "docs/vertical.md": "epsilon 5",
    "protocols/counting.md": "passed the check",
    "protocols/dp-sgd.md": "starts round 2 of 2.*2 parties",
    "protocols/refining.md": "Odds ratios",
    "protocols/several-rounds.md": "2 parties.*payment",
}
# Elsewhere a warning from Python fails the page.
WARNED = {f"docs/{name}.md" for name in ("boxes", "inference", "matching", "probes", "python")}
WITH_BLOCKS = [page for page in PAGES if blocks(page)]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Reader() as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_BLOCKS)
def test_a_page_runs_from_top_to_bottom(page, reader):
    if page in WARNED:
        warnings.simplefilter("ignore", eranos.EranosWarning)
    if page in PREPARED:
        PREPARED[page](reader)
    reader.follow(page)
    assert re.search(PRINTED.get(page, ""), "".join(reader.printed), re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_the_reader(page):
    assert not re.search("```|~~~", prose(page)), "A fence is indented, or is not closed."
    assert not re.search(r"\n\n {4}.*(import |eranos |pip |make )", prose(page)), "Fence this code."
    languages = [block.language for block in blocks(page)]
    for before, language in zip([None, *languages], languages, strict=False):
        assert language in ACTIONS or (language == "text" and before in ACTIONS)


def test_the_lists_hold_nothing_that_the_manual_lacks():
    shells = [one for page in PAGES for one in blocks(page) if one.language in ("sh", "bat")]
    assert set(NOT_RUN) <= {" ".join(one.words) for block in shells for one in commands(block)}
    assert {*PREPARED, *PRINTED, *WARNED} <= set(WITH_BLOCKS)


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("sh", "eranos ledger absent.ledger", AssertionError),
        ("sh", "eranos --version  # exit status 2", AssertionError),
        ("sh", "make benchmarks", AssertionError),
        ("toml", 'name = "no target"', eranos.InputError),
        ("python", "import eranos; eranos.absent", AttributeError),
    ],
)
def test_a_wrong_block_fails(reader, language, code, error):
    with pytest.raises(error):
        ACTIONS[language](reader, Block(language, code, 1), "a page")


def test_shown_output_may_differ_only_in_its_decimals():
    printed = "Read 268 rows.\nnorth   10.8%\nterms:\n  held. More."
    assert shows(printed, "Read 268 ...\nnorth 12.1%\nterms: held.")
    for wrong in ("Read 269 rows.", "terms: failed.", "terms: held.\nRead 268 rows."):
        assert not shows(printed, wrong)
