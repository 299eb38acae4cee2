"""Coalitions' worths on disk, under keys made from what they were computed from."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eranos.arrays import Bools, Floats
from eranos.display.text import quoted
from eranos.errors import InputError
from eranos.files import PathLike, destination, explained
from eranos.games.content import hashed
from eranos.games.game import Game

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"ERNC")


@dataclass(frozen=True, eq=False)
class Cache:
    """A SQLite file that remembers a slow game's worths, so that a run can resume or be repeated.

    `data` maps each player to what the function reads for it: arrays, frames, or the path of a
    file or folder. `settings` is all else that it reads, such as a validation set or a learning
    rate. A worth is reused only if its members' data, the settings and the function's own code are
    unchanged. The file is not private: it holds what the function computed from that data.
    """

    path: PathLike
    data: Mapping[str, Any] = field(kw_only=True, repr=False)
    settings: Any = field(default=None, kw_only=True, repr=False)


@dataclass(frozen=True, eq=False)
class Store:
    """An open cache. A coalition's key is the sum of a 128-bit hash for each of its members."""

    database: sqlite3.Connection
    context: NDArray[np.uint64]
    players: NDArray[np.uint64]

    @property
    def seed(self) -> list[int]:
        """The same in every run of one game, so that a run asks for what the last one stored."""
        return list(self.context.tolist())

    def recall(self, members: Bools) -> Floats:
        """NaN stands for a worth that is not stored."""
        query = "SELECT worth FROM worths WHERE key = ?"
        rows = (self.database.execute(query, (key,)).fetchone() for key in self._keys(members))
        return np.array([row[0] if row else np.nan for row in rows])

    def keep(self, members: Bools, worths: Floats) -> None:
        rows = zip(self._keys(members), worths.tolist(), strict=True)
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO worths VALUES (?, ?)", rows)

    def _keys(self, members: Bools) -> list[bytes]:
        sums = np.einsum("mp,pk->mk", members, self.players) + self.context
        return [row.tobytes() for row in sums.astype("<u8")]


@contextmanager
def opened(cache: Cache, game: Game) -> Iterator[Store]:
    """The data is hashed now, since it may have changed in place after the cache was made."""
    if absent := [name for name in game.players if name not in cache.data]:
        raise InputError(
            f"The cache has no data for {quoted(absent)}. Give it what the function reads for "
            "every player, so that it can tell when that changes."
        )
    players = np.array([hashed((name, cache.data[name])) for name in game.players])
    context = hashed((game.value, cache.settings))
    with explained(cache.path, "open the cache"):
        path = destination(cache.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    with closing(sqlite3.connect(path, timeout=60)) as database:
        _prepare(database, cache.path)
        yield Store(database, context, players)


def _prepare(database: sqlite3.Connection, path: PathLike) -> None:
    marks = "SELECT * FROM pragma_application_id, pragma_user_version, pragma_schema_version"
    try:
        application, version, changes = database.execute(marks).fetchone()
    except sqlite3.DatabaseError:
        application, version, changes = None, 0, 1
    if not changes:
        database.executescript(
            f"BEGIN IMMEDIATE; PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {FORMAT}; CREATE TABLE IF NOT EXISTS worths "
            "(key BLOB PRIMARY KEY, worth REAL NOT NULL) WITHOUT ROWID; COMMIT"
        )
    elif application != _APPLICATION_ID:
        raise InputError(f"{path} is not a cache of eranos, and was left alone. Name a new file.")
    elif version > FORMAT:
        raise InputError(
            f"The cache {path} has format {version}, and this eranos reads format {FORMAT}. "
            "Upgrade eranos, or name a new file."
        )
