"""What differs on Windows, imitated as far as another system can."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from eranos import InputError
from eranos.cli import output
from eranos.display import text
from helpers import flats, rents

NAMES = ["CON", "a:b", "東京"]
# Windows has none of these calls, and neither replaces nor removes a file that is open.
LIKE_WINDOWS = """
import os, sys, warnings
from pathlib import Path

def hook(event, paths):
    if event in ("os.rename", "os.remove"):
        held = {os.path.realpath(one) for one in Path("/proc/self/fd").glob("*")}
        for path in paths[: 2 if event == "os.rename" else 1]:
            assert os.path.realpath(path) not in held, f"{path} is open"

sys.addaudithook(hook)
warnings.filterwarnings("error", category=EncodingWarning, module="eranos")
for name in ("fork", "getuid", "sched_getaffinity", "fchmod"):
    vars(os).pop(name, None)

from eranos.cli import main

for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as stop:
        assert not stop.code, line
"""


@pytest.mark.slow
def test_a_collaboration_under_windows_rules(tmp_path):
    rents().save(tmp_path / "s.toml")
    for n in range(len(NAMES)):
        flats(800, n).to_csv(tmp_path / f"{n}.csv", index=False)
    lines = [
        f"release s.toml {n}.csv --party {name} --epsilon 2 --ledger {n} --budget 2 -o r/{n}.json"
        for n, name in enumerate(NAMES)
    ]
    lines += [lines[0], "ledger 2", "keygen -o key", *["settle s.toml r --key key -o out"] * 2]
    lines += ["audit out", "simulate s.toml 1.csv --parties 2 --epsilon 1 --repeats 2 -o tried"]
    strict = ("-X", "utf8", "-X", "warn_default_encoding")
    done = subprocess.run(
        [sys.executable, *strict, "-c", LIKE_WINDOWS, *lines],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        encoding="cp1252",
    )
    assert done.returncode == 0, done.stderr
    assert r"\u6771\u4eac" in done.stdout
    written = [path.name for path in tmp_path.glob("out/**/*")]
    assert len(list(tmp_path.glob("out/parties/*/reward"))) == len(NAMES)
    assert [name for name in written if ":" in name or name.split(".")[0] == "CON"] == []


def test_an_output_on_a_drive_that_is_not_there(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise FileNotFoundError(2, "The system cannot find the path specified")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "exists", lambda _: False)
        patch.setattr(Path, "mkdir", refuse)
        with pytest.raises(InputError, match="Cannot write .* cannot find the path"):
            output.check_output(tmp_path / "out.json", "release", [])


@pytest.mark.parametrize(
    ("windows", "line"),
    [
        (True, r'eranos check "R&D\study.toml" "my rows.csv" C:\data\a.csv'),
        (False, r"eranos check 'R&D\study.toml' 'my rows.csv' 'C:\data\a.csv'"),
    ],
)
def test_the_demos_commands_are_quoted_for_the_shell(windows, line, monkeypatch):
    monkeypatch.setattr(text, "_WINDOWS", windows)
    words = ["eranos", "check", r"R&D\study.toml", "my rows.csv", r"C:\data\a.csv"]
    assert text.command_line(words) == line
