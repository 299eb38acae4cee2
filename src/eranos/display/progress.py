"""The progress of long work, for a terminal or for whoever listens."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from operator import length_hint
from typing import TypeVar

T = TypeVar("T")
READING = "Reading rows"
# Takes a label, the work done, and its total, which is 0 if unknown. It may raise to stop the work.
Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hear of this thread's progress, in place of the terminal."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tell(label: str, done: int, total: int = 0) -> None:
    """Progress that has no bar on a terminal."""
    if listener := _listener.get():
        listener(label, done, total)


def tracked(items: Iterable[T], label: str, *, progress: bool) -> Iterator[T]:
    total = length_hint(items)
    with meter(label, progress=progress) as show:
        for done, item in enumerate(items):
            show(done, total)
            yield item


@contextmanager
def meter(label: str, *, progress: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the work done and its total, and shows the time left."""
    if progress and _listener.get():
        yield partial(tell, label)
        return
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
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
