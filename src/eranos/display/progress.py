"""Progress for long loops, on stderr and on a terminal only."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Iterable[T], label: str, *, progress: bool) -> Iterator[T]:
    if not (progress and sys.stderr.isatty()):
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, label, console=Console(stderr=True), transient=True))
