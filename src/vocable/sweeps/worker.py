"""The process that trains and scores a sweep's runs, so that the sweep outlives a crash or a kill for memory.

One process takes job after job, as importing torch may take longer than a small run. A failure ends it.
"""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vocable.errors import UserError, VocableError, first_line
from vocable.files import read_json, write_text
from vocable.models import find_model
from vocable.recipes import recipe_of
from vocable.training.start import Request, start_training

_JOB_FILE, _REPLY_FILE, _STOP_FILE, _LOCK_FILE = "job.json", "reply.json", "stop", "sweep.lock"
_POLL_SECONDS = 0.05


def perform(job: Mapping[str, Any]) -> dict[str, Any]:
    """The job's `result`; or its `error`, and whether that is a `mistake` of the user's."""
    try:
        if "request" in job:
            return {"result": start_training(Request(**job["request"]), job["processes"])}
        model = recipe_of(find_model(job["model"])).load(job["model"], job["device"])
        return {"result": model.evaluate(job["data"], settings=job["settings"])}
    except VocableError as error:
        return {"error": str(error), "mistake": isinstance(error, UserError)}
    except Exception as error:  # The other runs continue, and the traceback is there to report.
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {first_line(error)}"}


def _death(code: int) -> str:
    if code >= 0:
        return f"Its process ended early, with exit code {code}."
    hint = ", as the system does when memory runs out" * (-code == signal.SIGKILL)
    return f"Its process was ended by signal {-code} ({signal.strsignal(-code)}){hint}."


class Worker:
    """Talks to its process through files. Windows has no signal that asks for a save, and a lock tells who lives."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = Path()
        self._held = ExitStack()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._held.enter_context(FileLock(self._folder / _LOCK_FILE, thread_local=False))
        command = [sys.executable, "-P", "-m", __name__, str(self._folder)]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2)

    def do(self, job: Mapping[str, Any], stop: threading.Event) -> dict[str, Any]:
        """As `perform`. Once `stop` is set, a run that is training saves and returns."""
        process = self._process = self._process or self._start()
        path = self._folder / _REPLY_FILE
        path.unlink(missing_ok=True)
        write_text(self._folder / _JOB_FILE, json.dumps(job, default=str))
        while not path.exists() and process.poll() is None:
            if stop.is_set():
                (self._folder / _STOP_FILE).touch()
            time.sleep(_POLL_SECONDS)
        reply = read_json(path) if path.exists() else {"error": _death(process.returncode)}
        if "error" in reply and not reply.get("mistake"):  # Its device may be unusable now.
            self.close()
        return reply

    def close(self) -> None:
        self._held.close()
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=5)
            self._process.kill()
            self._process.wait()
            self._process = None


def _follow_sweep(folder: Path, lock: FileLock) -> None:
    """Pass on the sweep's request to stop, and end this process once the sweep is gone, however it ended."""
    is_stopping = False
    while True:
        try:
            lock.acquire(timeout=4 * _POLL_SECONDS, poll_interval=_POLL_SECONDS)
        except Timeout:
            if not is_stopping and (folder / _STOP_FILE).exists():
                is_stopping = True
                signal.raise_signal(signal.SIGTERM)  # Within a process, Windows too runs the handler.
            continue
        except OSError:  # The folder has gone.
            pass
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _serve(folder: Path) -> None:
    threading.Thread(target=_follow_sweep, args=(folder, FileLock(folder / _LOCK_FILE)), daemon=True).start()
    while True:
        while not (folder / _JOB_FILE).exists():
            time.sleep(_POLL_SECONDS)
        job = read_json(folder / _JOB_FILE)
        (folder / _JOB_FILE).unlink()
        reply = perform(job)
        gc.collect()  # A model may be held by cycles, and would stay beside the next.
        write_text(folder / _REPLY_FILE, json.dumps(reply, default=str))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve(Path(sys.argv[1]))
