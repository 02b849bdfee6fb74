"""An open studio: its folder, its jobs and its voices, and all that the page shows of them."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vocable.config import flatten, nest
from vocable.console import note
from vocable.errors import UserError
from vocable.recipes.speech import SpeechRecipe
from vocable.studio import recording
from vocable.studio.clips import Row
from vocable.studio.folder import RECIPE, StudioFolder
from vocable.studio.jobs import Job
from vocable.studio.voices import Run, Voices
from vocable.training.resolving import resolve_settings

_USUAL_SPEECH_SECONDS, _USUAL_TRAINING_SECONDS = 300, 200
"""As measured on one thread. It stands in until this machine has trained."""
_MOST_NOTES = 200


class Session:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        """`settings` are those of `vocable train`, and hold for every check and run."""
        recipe, resolved = resolve_settings(RECIPE, nest(settings))
        assert isinstance(recipe, SpeechRecipe)
        needed_seconds = recipe.needed_seconds(resolved)
        assert needed_seconds is not None
        self._needed_seconds = needed_seconds
        self._settings = flatten(settings)
        self._checked: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        self.folder = StudioFolder(path)
        self.voices = Voices(self.folder)
        self.jobs = {
            "bring": Job("bring", self.folder.hidden, self._take_brought),
            "check": Job("check", self.folder.hidden, self._take_doubts),
            "train": Job("train", self.folder.hidden, self._take_doubts),
        }

    def open(self) -> None:
        """Refuse a damaged folder, and resume the work that the last session left."""
        if not self.folder.is_new:
            self.state()
        self.jobs["bring"].resume()
        self.jobs["train"].resume()

    def close(self) -> None:
        if self.jobs["train"].is_running:
            note("Saving the training. It resumes when you open the studio again.")
        for job in self.jobs.values():
            job.stop()
        self.voices.close()

    def begin(self, name: str, language: str) -> None:
        """Recordings that are in the folder already become the first clips."""
        self.folder.begin(name, language)
        if not self.folder.clips.rows() and self.folder.has_audio():
            self.bring(self.folder.path)

    def bring(self, source: Path) -> None:
        self.jobs["bring"].start(
            {"source": source.relative_to(self.folder.path).as_posix(), "settings": self._settings}
        )

    def _take_brought(self, result: dict[str, Any]) -> dict[str, Any]:
        rows = [Row(**fields) for fields in result["rows"]]
        added = recording.add_brought(self.folder, rows) if rows else []
        return {
            "added": len(added),
            "known": len(rows) - len(added),
            "seconds": recording.seconds_of([row for row in added if not row.left_out]),
            "doubtful": sum(row.is_doubtful for row in added),
            "notes": result["notes"][:_MOST_NOTES],
            "more_notes": len(result["notes"][_MOST_NOTES:]),
        }

    def check(self) -> None:
        """Compare the clips with each other, if some are new and the machine is not busy."""
        with self._lock:
            clips = {(row.key, row.text) for row in self.folder.clips.in_use()}
            if clips - self._checked and not any(job.is_running for job in self.jobs.values()):
                self.jobs["check"].start({"settings": self._settings})
                self._checked = clips

    def _take_doubts(self, result: dict[str, Any]) -> dict[str, Any]:
        recording.add_doubts(self.folder, result.pop("doubts"))
        return result

    def train(self, is_fresh: bool) -> None:
        """Resume the unfinished run, or begin one on the clips now in use. `is_fresh` begins that run again."""
        with self._lock:
            if self.jobs["train"].is_running:
                return
            if self.jobs["bring"].is_running:
                raise UserError("Your recordings are still being added. Train when that is done.")
            if self.jobs["check"].is_running:
                self.jobs["check"].cancel()
                self._checked = set()
            run = self.voices.unfinished()
            if run is None or is_fresh or run.progress()["step"] is None:
                least, _ = self._needed_seconds
                if recording.seconds_of(self.folder.clips.in_use()) < least:
                    raise UserError(f"A voice needs at least {least:.0f} seconds of speech. Record some more first.")
                run = run or self.voices.new_run()
                run.begin()
            self.jobs["train"].start({"number": run.number, "settings": self._settings})

    def _estimate(self, seconds: float, finished: list[Run]) -> dict[str, Any]:
        """The time that training takes grows with the square root of the speech."""
        speech, training, is_measured = float(_USUAL_SPEECH_SECONDS), float(_USUAL_TRAINING_SECONDS), False
        if finished and (progress := finished[-1].progress())["step_seconds"]:
            speech = recording.seconds_of(finished[-1].rows) or speech
            training = progress["steps"] * progress["step_seconds"]
            is_measured = True
        return {"seconds": training * (seconds / speech) ** 0.5, "is_measured": is_measured}

    def _run_state(self, run: Run) -> dict[str, Any]:
        return {
            "number": run.number,
            **run.progress(),
            "samples": list(run.samples()),
            "sentence": run.sample_sentence(),
            "is_current": run.is_current,
        }

    def state(self) -> dict[str, Any]:
        if self.folder.is_new:
            return {"folder": str(self.folder.path), "name": None}
        # The jobs come first, so that one which is done has all of its work in what follows.
        jobs = {name: job.status() for name, job in self.jobs.items()}
        runs = self.voices.runs()
        settled = runs[:-1] if jobs["train"]["state"] == "running" else runs
        finished = [run for run in settled if run.is_finished]
        meter = recording.meter(self.folder, *self._needed_seconds)
        return {
            "folder": str(self.folder.path),
            **self.folder.profile.model_dump(),
            "jobs": jobs,
            "prompt": next(iter(self.folder.unread_prompts()), None),
            "meter": meter,
            "estimate": self._estimate(meter["seconds"], finished),
            "run": self._run_state(runs[-1]) | {"is_finished": runs[-1] in finished} if runs else None,
            "voices": [run.summary() for run in finished],
        }
