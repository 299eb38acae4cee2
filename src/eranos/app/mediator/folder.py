"""The mediator's folder: the study, an inbox of releases, and a settlement for each round."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from eranos.app.folders import Folder
from eranos.app.pages import Step, numbered
from eranos.mediator.folder import read_releases
from eranos.messages.release import Release
from eranos.messages.statement import SUMMARY, Summary


class Mediator(Folder):
    role, first_page, name = "mediator", "study", "Mediator"

    @property
    def steps(self) -> list[Step]:
        return [
            Step("study", "The study", self.study_file.exists()),
            Step("plan", "Plan", (self.path / "plan/report.html").exists()),
            Step("simulate", "Simulate", (self.path / "simulation/report.html").exists()),
            Step("releases", "Releases", bool(self.rounds)),
            Step("results", "Results", bool(self.rounds)),
            Step("analysis", "Analysis"),
        ]

    @property
    def inbox(self) -> Path:
        return self.path / "inbox"

    @cached_property
    def arrived(self) -> dict[Path, Release]:
        return {path: Release.load(path) for path in sorted(self.inbox.glob("[!.]*.json"))}

    @property
    def rounds(self) -> Sequence[Path]:
        return numbered(self.path, SUMMARY)

    @cached_property
    def settled(self) -> list[Release]:
        """Those in any round, since a party that is left out is in none of the later ones."""
        return [
            release
            for round in self.rounds
            for release in read_releases(
                round, (p.name for p in Summary.load(round / SUMMARY).parties)
            )
        ]

    @property
    def pending(self) -> dict[Path, Release]:
        known = {one.to_bytes() for one in self.settled}
        return {path: one for path, one in self.arrived.items() if one.to_bytes() not in known}

    @property
    def expected(self) -> dict[str, int | None]:
        """The parties, each with its rough rows if those were given."""
        return dict.fromkeys(self.study.members) | dict(self.notes.get("parties", {}))
