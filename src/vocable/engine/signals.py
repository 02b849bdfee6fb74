"""Stopping at a safe point on SIGTERM or Ctrl-C."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ECHO_SECONDS = 2.0
"""A signal often arrives twice at once: from the terminal or scheduler, and again from the launcher."""


@contextmanager
def stop_requests(announce: bool = True) -> Iterator[threading.Event]:
    """Yield an event that these signals set. A later Ctrl-C stops at once."""
    requested = threading.Event()
    first = 0.0

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if not requested.is_set():
            first = time.monotonic()
            requested.set()
            if announce and os.environ.get("RANK", "0") == "0":
                os.write(2, b"\nSaving, then stopping. Ctrl-C again stops without saving.\n")
        elif number == signal.SIGINT and time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
