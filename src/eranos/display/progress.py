"""Progress for long loops, on stderr and on a terminal only."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Iterable[T], label: str, *, progress: bool) -> Iterator[T]:
    if not (progress and sys.stderr.isatty()):
        return iter(items)
    from rich.console import Console
    from rich.progress import track

    return iter(track(items, label, console=Console(stderr=True), transient=True))


@contextmanager
def meter(label: str, *, progress: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the work done and its total, and shows the time left."""
    if not (progress and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # The estimate looks an hour back, since one step may take minutes.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
