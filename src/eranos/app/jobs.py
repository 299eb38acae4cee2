"""Whatever changes a folder is a job. They run one at a time, so none meets another's half."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from eranos.display.progress import READING, listening


class Cancelled(BaseException):
    """Raised where work reports its progress, which is never while it charges or writes."""


@dataclass(eq=False)
class Job:
    """`key` is the same for the same form. `destination` is the page to show when it is over."""

    key: tuple[str, str]
    title: str
    destination: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    rows: int = 0
    progress: tuple[str, int, int] = ("Waiting for other work to finish", 0, 0)
    cancelled: bool = False
    over: threading.Event = field(default_factory=threading.Event)

    def hear(self, label: str, done: int, total: int) -> None:
        if self.cancelled:
            raise Cancelled
        self.progress = (
            label,
            done,
            max(self.rows, done) if self.rows and label == READING else total,
        )

    def status(self) -> dict[str, object]:
        label, done, total = self.progress
        count = f": {done:,} of {total:,}" if total else f": {done:,} so far" if done else ""
        text = "Stopping" if self.cancelled else label + count
        return {"over": self.over.is_set(), "text": text, "part": done / total if total else None}


class Jobs:
    def __init__(self) -> None:
        self._worker, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self.by_id: dict[str, Job] = {}

    def running(self) -> list[Job]:
        return [job for job in list(self.by_id.values()) if not job.over.is_set()]

    def start(self, job: Job, work: Callable[[], None]) -> Job:
        """A second click on a form gets the job of the first."""

        def run() -> None:
            with listening(job.hear):
                work()

        def finish(_: Future[None]) -> None:
            job.over.set()

        with self._lock:
            if twin := next((one for one in self.running() if one.key == job.key), None):
                return twin
            self.by_id[job.id] = job
            self._worker.submit(run).add_done_callback(finish)
        return job

    def close(self) -> None:
        for job in self.running():
            job.cancelled = True
        self._worker.shutdown()
