"""Messages and progress. All of it goes to stderr, and only from the first process of a run."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_PLAIN_INTERVAL_SECONDS = 15.0


def _silent() -> bool:
    return os.environ.get("RANK", "0") != "0"


def note(message: str) -> None:
    if not _silent():
        print(message, file=sys.stderr, flush=True)


@cache
def note_once(message: str) -> None:
    note(message)


def warn(message: str) -> None:
    note(f"warning: {message}")


def duration(seconds: float) -> str:
    """A time span as h:mm:ss."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


@contextmanager
def progress(title: str, total: int, start: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `update(done, detail="")`: a live bar on a terminal, and a line now and then in a log."""
    began = time.monotonic()

    def status(done: int, detail: str) -> str:
        left = (time.monotonic() - began) / max(done - start, 1) * (total - done)
        return "  ".join(part for part in (f"{done}/{total}", detail, f"{duration(left)} left") if part)

    if _silent() or not sys.stderr.isatty():
        printed = began

        def print_line(done: int, detail: str = "") -> None:
            nonlocal printed
            if done == total or time.monotonic() - printed >= _PLAIN_INTERVAL_SECONDS:
                printed = time.monotonic()
                note(f"{title} {status(done, detail)}")

        yield print_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[status]}", markup=False),
    ]
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=start, status="")
        yield lambda done, detail="": bar.update(task, completed=done, status=status(done, detail))
