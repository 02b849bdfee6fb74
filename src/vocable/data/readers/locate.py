"""Which manifests a folder or a hub id stands for."""

import contextlib
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from vocable.console import note
from vocable.data.config import ColumnsConfig
from vocable.data.embedded import is_table
from vocable.data.manifests import TRANSCRIPTS_SUFFIX, is_as_written
from vocable.data.readers.delimited import lists_audio
from vocable.data.readers.folder import head_of, transcript_stem, walk
from vocable.data.readers.json_values import looks_like_json
from vocable.data.readers.paths import AUDIO_SUFFIXES, AudioFinder, fold
from vocable.data.text_files import peek_text
from vocable.errors import UserError
from vocable.files import read_json

_SPLITS = {"train": "train", "training": "train", "test": "test", "eval": "test"}
_SPLITS |= dict.fromkeys(("valid", "validation", "val", "dev"), "validation")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(/[\w./-]+)?")
_SPEECH_KEYS = r"audio\w*|file_?name|path|wav|messages|supervisions|input_ids|transcript"
_TABLE_SUFFIXES = (".parquet", ".arrow")
_NOT_MANIFESTS = (*AUDIO_SUFFIXES, TRANSCRIPTS_SUFFIX, ".md", ".py", ".ipynb", ".log", ".bak", "~", "dataset_info.json")


def split_of(name: PurePath) -> str | None:
    return next((_SPLITS[word] for word in re.findall(r"[a-z]+", str(name).lower()) if word in _SPLITS), None)


def of_split(names: Sequence[PurePath], split: str | None, data: str) -> list[PurePath]:
    """The names that belong to `split`. By default, those of training if any are marked so, else the unmarked."""
    marks = [split_of(name) for name in names]
    if split is None and len(set(marks)) < 2:
        return list(names)
    for wanted in [_SPLITS.get(split.lower(), split)] if split else ["train", None]:
        if wanted in marks:
            return [name for name, mark in zip(names, marks, strict=True) if mark == wanted]
    known = ", ".join(sorted(set(filter(None, marks)))) or "none"
    raise UserError(f"{data} has no split '{split or 'train'}'. Name one as DATA:SPLIT; it has: {known}.")


def _is_manifest(path: Path, columns: ColumnsConfig, finder: AudioFinder) -> bool:
    if path.name.lower().endswith(_NOT_MANIFESTS) or not path.is_file() or is_as_written(path):
        return False
    if path.stem.lower() == "metadata" and path.suffix.lower() in (".csv", ".tsv", ".jsonl"):
        return True  # Even if it is faulty, so that its faults are reported.
    if is_table(head_of(path)) or path.suffix == ".parquet":
        return True
    if (head := peek_text(path)) is None:
        return False
    if looks_like_json(head):
        keys = _SPEECH_KEYS + (f"|{re.escape(columns.audio)}" if columns.audio else "")
        return bool(re.search(rf'"({keys})"\s*:', head, re.IGNORECASE))
    return lists_audio(head, columns, finder)


def saved_data_set(folder: Path) -> list[Path] | None:
    """The files of a `save_to_disk` folder. It may hold other Arrow files, which are caches."""
    files = read_json(folder / "state.json").get("_data_files") if (folder / "state.json").is_file() else None
    if not isinstance(files, list):
        return None
    return [folder / PurePath(str(item.get("filename"))).name for item in files if isinstance(item, dict)]


def _candidates(root: Path, columns: ColumnsConfig) -> list[Path]:
    found: list[Path] = []
    for folder, names in walk(root):
        if saved := saved_data_set(folder):
            found += saved
        elif folder == root:
            audio = (fold(name) for name in names if name.lower().endswith(AUDIO_SUFFIXES))
            stems = {stem for name in audio for stem in (name, name.rpartition(".")[0])}
            finder = AudioFinder([root])
            paths = (root / name for name in names if transcript_stem(name) not in stems)
            found += [path for path in paths if _is_manifest(path, columns, finder)]
        else:
            named = [name for name in names if name.lower().startswith("metadata.") or name.endswith(_TABLE_SUFFIXES)]
            found += [folder / name for name in named if _is_manifest(folder / name, columns, AudioFinder([folder]))]
        if found and folder == root:
            break
    return found


def manifests_in(root: Path, split: str | None, columns: ColumnsConfig) -> list[Path]:
    """Empty for a folder of bare audio."""
    names = of_split([path.relative_to(root) for path in _candidates(root, columns)], split, str(root))
    shards = len({re.sub(r"\d+", "", name.name) for name in names}) < 2
    if not shards and not all(name.suffix in _TABLE_SUFFIXES for name in names):
        usual = [name for name in names if name.stem.lower() in ("metadata", "manifest", "train")]
        if len(usual) != 1:
            listing = ", ".join(map(str, names[:10]))
            raise UserError(f"{root} holds several manifests: {listing}. Give the path of the one to read.")
        names = usual
    if names:
        note(f"Reading {root / names[0]}" + (f" and {len(names) - 1} more like it." if names[1:] else "."))
    return [root / name for name in names]


def _download(repository: str, inner: str, split: str | None) -> Path:
    """Only files are fetched: a data set's loading script is never run."""
    from huggingface_hub import list_repo_files, snapshot_download

    try:
        names = [PurePath(name) for name in list_repo_files(repository, repo_type="dataset")]
        names = [name for name in names if name.is_relative_to(inner) and name.suffix != ".py"]
        if tables := [name for name in names if name.suffix == ".parquet" and name.stem != "metadata"]:
            names = of_split(tables, split, repository)
            if len(folders := sorted({name.parent.as_posix() for name in names})) > 1:
                raise UserError(f"{repository} has several parts. Name one, such as {repository}/{folders[0]}.")
        patterns = [glob.escape(name.as_posix()) for name in names]
        return Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns), inner)
    except UserError:
        raise
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        with contextlib.suppress(Exception):
            folder = Path(snapshot_download(repository, repo_type="dataset", local_files_only=True), inner)
            note(f"The hub cannot be reached, so what was downloaded of {repository} before is used.")
            return folder
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"There is no file or folder {repository}, and it could not be downloaded from the hub: {reason}\n"
            "Check the path. If the data set is gated, accept its terms and run `hf auth login`."
        ) from error


def local_data(data: str) -> tuple[Path | None, str | None]:
    """DATA or DATA:SPLIT as (the path if it exists, the split)."""
    if data and os.path.exists(path := os.path.expanduser(data)):
        return Path(path), None
    name, colon, split = data.rpartition(":")
    if not colon or not split.isalpha():
        return None, None
    return Path(path) if os.path.isdir(path := os.path.expanduser(name)) else None, split


def locate(data: str) -> tuple[Path, str | None]:
    """The file or folder that `data` names, downloaded if it is a hub id, and the split that is asked for."""
    path, split = local_data(data)
    if path is not None:
        return path, split
    hub = _HUB_ID.fullmatch(data.removesuffix(f":{split}"))
    is_file_name = hub and re.search(r"\.(jsonl?|[ct]sv|txt|gz|parquet|arrow|wav|mp3|flac|ogg|m4a)$", hub[1].lower())
    if not hub or is_file_name or ".." in data or os.path.isdir(data.partition("/")[0]):
        raise UserError(f"{data}: there is no such file or folder. Check the path.")
    if not (path := _download(hub[1], (hub[2] or "").strip("/"), split)).exists():
        raise UserError(f"{hub[1]} has no file or folder {hub[2]}. Check the name.")
    return path, split
