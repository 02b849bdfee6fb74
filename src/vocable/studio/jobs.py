"""Long work, in a process of its own. What was asked for is on disk until it is done, so it resumes after a stop."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vocable.errors import UserError, VocableError
from vocable.files import read_metadata, write_errors, write_metadata
from vocable.studio.wording import explained

_SAVING_SECONDS = 60
_LOG_BYTES = 3000
_ENDED = "The work stopped unexpectedly. If the computer is short of memory, close other programs. Then try again."

Finish = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes a task's result into the studio, and returns what the page is told of it."""


def log_of(folder: Path, task: str) -> Path:
    return folder / f"{task}.log"


class Job:
    """One task of `vocable.studio.tasks`. Its process stops, and saves, when its stdin closes, as when we die."""

    def __init__(self, task: str, folder: Path, finish: Finish) -> None:
        self._task = task
        self._finish = finish
        self._request = folder / f"{task}.json"
        self._log = log_of(folder, task)
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._watcher: threading.Thread | None = None
        self._outcome: dict[str, Any] = {"state": "idle"}

    @property
    def is_running(self) -> bool:
        return self._watcher is not None and self._watcher.is_alive()

    def status(self) -> dict[str, Any]:
        """`state` is idle, running, done or failed. A failure has a `message`, and the log's end as `details`."""
        return {"state": "running"} if self.is_running else self._outcome

    def start(self, arguments: dict[str, Any]) -> None:
        with self._lock:
            if self.is_running:
                raise UserError("That is under way already. Wait until it is done.")
            write_metadata(self._request, arguments)
            self.resume()

    def resume(self) -> None:
        """Run what was asked for and never finished, if there is any."""
        with self._lock:
            if self.is_running or not self._request.exists():
                return
            read_metadata(self._request)
            command = [sys.executable, "-P", "-m", "vocable.studio.tasks", self._task, str(self._request)]
            with write_errors(self._log), self._log.open("ab") as log:  # An earlier process may still be writing.
                log.truncate(0)
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
            self._watcher = threading.Thread(target=self._watch, args=(self._process,), daemon=True)
            self._watcher.start()

    def _failure(self, message: str) -> dict[str, Any]:
        details = self._log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")
        return {"state": "failed", "message": message, "details": details}

    def _watch(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._outcome = {"state": "failed", "message": _ENDED}
        with process:
            output = process.stdout.read()
            is_stopped = process.stdin.closed
        reply: dict[str, Any] = json.loads(output) if output.endswith(b"\n") else {"error": _ENDED}
        if "result" in reply:
            try:
                self._outcome = {"state": "done", **self._finish(reply["result"])}
                self._request.unlink(missing_ok=True)
            except VocableError as error:
                self._outcome = self._failure(explained(error))
        elif is_stopped or "error" not in reply:
            self._outcome = {"state": "idle"}
        else:
            self._outcome = self._failure(reply["error"])

    def stop(self) -> None:
        """Return once the process has saved and ended. `resume` continues its work."""
        with self._lock:
            if self._process is None or self._watcher is None:
                return
            assert self._process.stdin
            with suppress(OSError):
                self._process.stdin.close()
            self._watcher.join(_SAVING_SECONDS)
            self._process.kill()
            self._watcher.join()

    def cancel(self) -> None:
        """Stop, and do not resume at the next start."""
        with self._lock:
            self._request.unlink(missing_ok=True)
            self.stop()
            self._outcome = {"state": "idle"}
