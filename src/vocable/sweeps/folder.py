"""A sweep's folder, and which of the runs in it each combination resumes.

    sweep.json             marks the folder as a sweep's
    runs/NAME/             an ordinary run
    runs/NAME/asked.json   the settings that the sweep gave it, with a digest beside each local path
    runs/NAME/test.json    its scores on the test data, and what they were made from

A run is known by its settings and by what its inputs hold, and never by its name. So a finished run is found again
when values are added or folders are moved, and no table mixes runs of other settings or data.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vocable.config import flatten, plain
from vocable.console import note, progress
from vocable.corpus.content import content_hash
from vocable.corpus.readers import read_speech
from vocable.corpus.readers.source import Reading
from vocable.data.config import SpeechDataConfig
from vocable.data.locate import fold, local_data, walk
from vocable.data.problems import Untranscribed
from vocable.data.records import Record
from vocable.engine.run.folder import RUN_FILE
from vocable.errors import UserError
from vocable.files import locked, read_metadata, write_metadata
from vocable.models import MODEL_FILE
from vocable.reporting.sweep import SWEEP_FILES
from vocable.settings import Settings
from vocable.training.moved_inputs import content_digest, files_digest

SWEEP_FILE, ASKED_FILE, TEST_FILE = "sweep.json", "asked.json", "test.json"

_OURS = (RUN_FILE, MODEL_FILE, "store.json")
_OF_THE_MACHINE = re.compile(
    r"train\.(device|tokens_per_batch|compile|cuda_graphs|parallel|activation_checkpointing|csv|wandb|push)(\..*)?"
)
"""Changing one makes no new runs, unless the sweep varies it."""
_LONGEST_NAME = 80
_CONTENT = "content_digest"
_AUDIO = "audio_digest"

Identity = dict[str, Any]


def _data_files(root: Path) -> Iterator[Path]:
    files = sorted(folder / name for folder, names in walk(root) for name in names)
    with progress(f"Reading {root}", None) as update:
        for done, file in enumerate(filter(Path.is_file, files), 1):
            yield file.relative_to(root)
            update(done)


def _digest(path: Path) -> str:
    """Return a digest of the files that a reader of data would find, through links too."""
    if path.is_file() or any((path / name).exists() for name in _OURS):
        return content_digest(path)
    return files_digest(path, _data_files(path))


def _audio_digest(data: str, config: SpeechDataConfig) -> str | None:
    """Return a digest of the recordings that speech data names, wherever they lie. None for other files."""
    digest, count = hashlib.sha256(), 0
    with suppress(UserError):
        quiet = Reading(lambda _: None)
        for item in read_speech(data, config.columns, config.encoding, quiet, config.max_seconds, config.audio_cache):
            record = item.record if isinstance(item, Untranscribed) else item
            clips = [clip for turn in record.turns for clip in turn.clips] if isinstance(record, Record) else []
            for clip in (clip for clip in clips if clip.cell is None):
                digest.update(content_hash(clip))
                count += 1
    return digest.hexdigest()[:16] if count else None


def _way(start: Path, end: Path) -> str:
    return os.path.relpath(end, start) if start.drive == end.drive else os.fspath(end)


def is_same(new: Any, old: Any) -> bool:
    """Compare two of the values that `by_content` gave.

    Equal manifests in two places may name different audio, so they differ.
    """
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(is_same, new, old))
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new == old
    if _CONTENT in new and _CONTENT in old:
        places = old["path"], os.path.join(new["sweep"], old["way"])
        has_moved = new["way"] == old["way"] or not any(map(os.path.exists, places))
        has_same_audio = _AUDIO not in old or new.get(_AUDIO) in (None, old[_AUDIO])
        return new[_CONTENT] == old[_CONTENT] and has_same_audio and (new["path"] == old["path"] or has_moved)
    return new.keys() == old.keys() and all(is_same(item, old[key]) for key, item in new.items())


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.runs = path, path / "runs"
        self._digests: dict[Path, str] = {}
        self._audio_digests: dict[str, str | None] = {}
        self._data = SpeechDataConfig()
        """How speech data is read."""

    def by_content(self, value: Any) -> Any:
        """`value` with a digest and a place for each absolute path to something on this machine."""
        if isinstance(value, Mapping):
            return {key: self.by_content(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.by_content, value))
        path, split = local_data(value) if isinstance(value, str) and os.path.isabs(value) else (None, None)
        if path is None:
            return value
        if self.path.resolve().is_relative_to(path.resolve()):
            raise UserError(f"--out {self.path} is inside {path}, which the runs read. Give it a folder elsewhere.")
        if path not in self._digests:
            try:
                self._digests[path] = _digest(path)
            except OSError as error:
                raise UserError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.") from None
        content = self._digests[path] + (f":{split}" if split else "")
        if value not in self._audio_digests:
            is_ours = any((path / name).exists() for name in _OURS)
            self._audio_digests[value] = None if is_ours else _audio_digest(value, self._data)
        audio = {_AUDIO: self._audio_digests[value]} if self._audio_digests[value] else {}
        sweep = self.path.resolve()
        return {
            _CONTENT: content,
            **audio,
            "path": os.fspath(path),
            "sweep": os.fspath(sweep),
            "way": _way(sweep, path),
        }

    def identity(self, settings: Settings) -> Identity:
        """Without defaults, so that a setting added by a later release changes nothing."""
        if isinstance(settings.data, SpeechDataConfig):
            self._data = settings.data
        return self.by_content(flatten(settings.model_dump(mode="json", exclude_defaults=True)))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this process. If no run is left in it, nothing is."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. --out takes a folder.")
        with locked(self.path, f"Another process is working in {self.path}. Stop it, or choose another --out."):
            if (self.path / SWEEP_FILE).is_file():
                read_metadata(self.path / SWEEP_FILE)
            else:
                for name in (*_OURS, self.runs.name, *SWEEP_FILES.values()):
                    if (self.path / name).exists():
                        raise UserError(
                            f"{self.path} is not a sweep, and has a {name} of its own. Choose another --out."
                        )
                write_metadata(self.path / SWEEP_FILE, {})
            try:
                yield
            finally:
                with suppress(OSError):
                    self.runs.rmdir()
                if not any((self.path / name).exists() for name in (self.runs.name, *SWEEP_FILES.values())):
                    (self.path / SWEEP_FILE).unlink()

    def place(self, identities: Sequence[Identity], varied: Sequence[Mapping[str, str]]) -> list[Path]:
        """The folder of each combination: that of the same run, if there is one, and else a new one."""
        files = sorted(self.runs.glob(f"*/{ASKED_FILE}"))
        earlier = {file.parent: read_metadata(file)["settings"] for file in files}
        keys = list(map(plain, varied[0]))
        taken = {fold(path.name) for path in self.runs.glob("*")}
        placed, new = [], []
        for identity, labels in zip(identities, varied, strict=True):
            path = next((path for path, other in earlier.items() if not differing(identity, other, keys)), None)
            if path is None:
                path = self.runs / _new_name(labels, taken)
                taken.add(fold(path.name))
                new.append(identity)
            earlier.pop(path, None)
            placed.append(path)
        if earlier:
            changes = (differing(one, other, keys) for one in new[:20] for other in earlier.values())
            fewest: Sequence[str] = min(changes, key=len, default=[])
            how = f" They differ from the new ones in {', '.join(fewest)}." if new else ""
            note(f"{len(earlier)} run(s) in {self.runs} are not of this command, and are left out of its tables.{how}")
        return placed


def differing(one: Identity, other: Identity, varied: Collection[str]) -> list[str]:
    """The settings that make two runs different ones."""
    absent = object()
    keys = (key for key in one | other if key in varied or not _OF_THE_MACHINE.fullmatch(key))
    return [key for key in keys if not is_same(one.get(key, absent), other.get(key, absent))]


def _new_name(labels: Mapping[str, str], taken: Collection[str]) -> str:
    """Such as `lr-0.001_seed-2`. It needs no quotes in a shell."""
    words = (f"{key.rpartition('.')[2]}-{value.rstrip('/').rpartition('/')[2]}" for key, value in labels.items())
    safe = (re.sub(r"[^\w.+-]", "", word.replace(",", "+")) for word in words)
    name = "_".join(safe).encode()[:_LONGEST_NAME].decode(errors="ignore").strip(".") or "run"
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if fold(name) not in taken)
