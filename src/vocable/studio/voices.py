"""The voices that the studio has trained: their runs, how far one has got, their downloads, and speaking with them."""

import io
import json
import re
import statistics
import threading
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

import vocable
from vocable.errors import UserError
from vocable.files import remove
from vocable.serving.served import ServedModel
from vocable.serving.worker import Worker
from vocable.speaking.voice import Voice
from vocable.studio.clips import Row, read_rows, write_rows
from vocable.studio.folder import StudioFolder
from vocable.studio.recording import seconds_of
from vocable.text.languages import ENGLISH, language_code

MAX_QUEUE = 8
DOWNLOADS = {"home-assistant": ("*.onnx", "*.onnx.json"), "android": ("*.onnx", "tokens.txt"), "nvda": ("*.tar.gz",)}
_SAMPLE_SENTENCE = "Hello! This is how my new voice sounds so far."
_TAIL_BYTES = 32_000
_FEWEST_TIMED_STEPS = 3


@lru_cache(64)
def _frozen_rows(manifest: Path, modified: int) -> tuple[Row, ...]:
    return tuple(read_rows(manifest))


class Run:
    """A run of `vocable train`, on the clips that were in use when it began."""

    def __init__(self, folder: StudioFolder, number: int) -> None:
        self._folder = folder
        self.number = number
        self.path = folder.path / "runs" / f"voice-{number}"
        self.manifest = self.path.with_suffix(".jsonl")
        self.export = folder.path / "exports" / self.path.name

    @property
    def rows(self) -> tuple[Row, ...]:
        return _frozen_rows(self.manifest, self.manifest.stat().st_mtime_ns)

    @property
    def is_current(self) -> bool:
        """Whether its clips are those in use now."""
        now = {(f"../{row.audio}", row.offset, row.text, row.is_kept) for row in self._folder.clips.in_use()}
        return now == {(row.audio, row.offset, row.text, row.is_kept) for row in self.rows}

    def summary(self) -> dict[str, Any]:
        return {"number": self.number, "seconds": seconds_of(self.rows)}

    @property
    def is_finished(self) -> bool:
        return self.export.is_dir()

    def begin(self) -> None:
        remove(self.path)
        write_rows(self.manifest, (row.changed(audio=f"../{row.audio}") for row in self._folder.clips.in_use()))

    def sample_sentence(self) -> str:
        if language_code(self._folder.profile.language) == ENGLISH:
            return _SAMPLE_SENTENCE
        texts = sorted((row.text for row in self.rows), key=len)
        return texts[len(texts) // 2]

    def samples(self) -> dict[int, Path]:
        """What the voice said at each evaluation, by step."""
        paths = sorted(self.path.glob("samples/step-*/sentence-0.wav"))
        return {int(path.parent.name.removeprefix("step-")): path for path in paths}

    def _latest_steps(self) -> list[dict[str, Any]]:
        lines = []
        with suppress(OSError), (self.path / "metrics.jsonl").open("rb") as file:
            file.seek(max(file.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
            for line in file:
                with suppress(ValueError):  # The first line and the last may be parts.
                    lines.append(json.loads(line))
        return [line for line in lines if isinstance(line, dict) and "tokens_per_second" in line]

    def progress(self) -> dict[str, Any]:
        """`step`, `steps`, and `step_seconds` as this machine was last measured. Each is None until it is known."""
        config, lines = self.path / "config.yaml", self._latest_steps()
        train = yaml.safe_load(config.read_bytes())["train"] if config.is_file() else {}
        step_seconds = None
        if len(lines) >= _FEWEST_TIMED_STEPS:
            step_seconds = statistics.fmean(train["tokens_per_step"] / line["tokens_per_second"] for line in lines)
        return {"step": lines[-1]["step"] if lines else None, "steps": train.get("steps"), "step_seconds": step_seconds}

    def download(self, target: str) -> tuple[str, bytes]:
        """Return the name and the content of the one file that holds what a program of `DOWNLOADS` needs."""
        paths = [path for pattern in DOWNLOADS.get(target, ()) for path in self.export.glob(pattern)]
        if not paths:
            raise UserError("That download is no longer there. Train the voice again.")
        if len(paths) == 1:
            return paths[0].name, paths[0].read_bytes()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for path in paths:
                archive.write(path, path.name)
        return f"{paths[0].stem}-{target}.zip", content.getvalue()


class Voices:
    def __init__(self, folder: StudioFolder) -> None:
        self._folder = folder
        self._workers: dict[int, Worker] = {}
        self._lock = threading.Lock()

    def runs(self) -> list[Run]:
        """The oldest first."""
        names = (re.fullmatch(r"voice-([1-9]\d*)", path.stem) for path in self._folder.path.glob("runs/*.jsonl"))
        return [Run(self._folder, number) for number in sorted(int(name[1]) for name in names if name)]

    def unfinished(self) -> Run | None:
        return next((run for run in self.runs()[-1:] if not run.is_finished), None)

    def new_run(self) -> Run:
        run = Run(self._folder, max((run.number for run in self.runs()), default=0) + 1)
        while run.path.exists() or run.export.exists():
            run = Run(self._folder, run.number + 1)
        return run

    def worker(self, number: int) -> Worker:
        """Loaded and warmed at its first use. It reads the lexicon anew for each text."""
        with self._lock:
            if number not in self._workers:
                run = Run(self._folder, number)
                if not run.is_finished:
                    raise UserError("That voice is not trained yet. Reload the page.")
                if not self._folder.lexicon.exists():
                    self._folder.write_words({})
                voice = vocable.load(run.path, device="cpu")
                assert isinstance(voice, Voice)
                model = ServedModel(voice, str(run.path), None, {}, {"lexicon": str(self._folder.lexicon)})
                worker = Worker(model, MAX_QUEUE, MAX_QUEUE)
                worker.start()
                self._workers[number] = worker
            return self._workers[number]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
