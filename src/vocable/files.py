"""Writing files so that a crash never leaves half of one, checking where results may go, and our versioned metadata."""

import ctypes
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from vocable.errors import RunError, UserError

FORMAT_VERSION = 2
"""The version of stores, runs, checkpoints and models. Raising it needs a migration in `read_metadata`."""

PARTIAL = ".partial"
LOCK_FILE = ".vocable.lock"


def _flush(path: Path) -> None:
    if os.name == "nt":  # Windows cannot sync a folder, nor a file through a read-only handle.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """A link is as good as a copy, since none of our files is ever changed in place."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


def checksum(path: Path, start: int = 0, stop: int | None = None, before: int = 0) -> int:
    """The CRC-32 of a file or of a range of its bytes, continued from `before`."""
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(1 << 20 if stop is None else min(1 << 20, stop - file.tell())):
            before = zlib.crc32(chunk, before)
    return before


def followed(path: Path) -> Path:
    """Where a symbolic link leads. We write through links, and never replace one."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def partial_path(path: Path) -> Path:
    path = followed(path)
    return path.with_name(f".{path.name}{PARTIAL}")


def replaced_path(path: Path) -> Path:
    """Where a folder waits while another takes its place, on a file system that cannot exchange the two."""
    path = followed(path)
    return path.with_name(f".{path.name}-old{PARTIAL}")


def recover(path: Path) -> None:
    """Put back a folder whose replacement was cut short. Only its one writer may call this."""
    if replaced_path(path).is_dir() and not path.exists():
        replaced_path(path).rename(followed(path))
    remove(replaced_path(path))


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, if the system can. Python has no call for it."""
    name, here = ("renameatx_np", -2) if sys.platform == "darwin" else ("renameat2", -100)  # AT_FDCWD
    call = getattr(ctypes.CDLL(None), name, None) if os.name == "posix" else None
    return call is not None and call(here, os.fsencode(first), here, os.fsencode(second), 2) == 0  # RENAME_EXCHANGE


def commit(partial: Path, path: Path) -> None:
    """Bring a finished file or folder to disk, then give it its real name."""
    path = followed(path)
    for item in [*(partial.rglob("*") if partial.is_dir() else []), partial]:
        if item.suffix == ".safetensors" and item.is_file():  # That library lets only the owner read its files.
            with suppress(OSError):
                item.chmod(item.parent.stat().st_mode & 0o666)
        _flush(item)
    if not (path.is_dir() and partial.is_dir()):
        partial.replace(path)
    elif _exchange(partial, path):  # A folder cannot be renamed over another.
        remove(partial)
    else:
        remove(replaced_path(path))
        path.rename(replaced_path(path))
        try:
            partial.rename(path)
        finally:
            recover(path)
    _flush(path.parent)


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn a refused write into a message. safetensors wraps the system's error in its own type."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, OSError) or type(error).__name__ == "SafetensorError"):
            raise
        raise RunError(
            f"Could not write {path}: {error}.\nWhat was saved before is unharmed. "
            "Free some disk space (or fix the permissions), then run the same command again."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder under; it becomes `path` only if the block finishes."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device is written to, not replaced.
        with write_errors(path):
            yield path
        return
    partial = partial_path(path)
    with write_errors(path):
        partial.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        try:
            yield partial
            commit(partial, path)
        finally:
            remove(partial)


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold `folder` for this process, or raise `refusal` if another holds it. The system frees the lock if it dies.

    The folder is made if need be, and goes again if nothing is put in it. Meanwhile it holds a `LOCK_FILE`.
    """
    from filelock import FileLock, Timeout

    folder = Path(os.path.realpath(folder))
    made = [path for path in (folder, *folder.parents) if not os.path.exists(path)]
    holder = made[-1].parent if made else folder
    if not holder.is_dir():
        raise UserError(f"{holder} is a file, and a folder is needed there. Choose another --out.")
    lock = FileLock(folder / LOCK_FILE)
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(refusal) from None
    if not (folder / LOCK_FILE).exists():  # Its holder deleted it just now, so it would keep nobody out.
        lock.release()
        raise UserError(refusal)
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


def check_output(path: Path, inputs: Iterable[str | os.PathLike[str] | None] = (), option: str = "--out") -> None:
    """Before the work: refuse to write the file `path` if it cannot be written, or if that would harm another.

    That is one of the command's `inputs`, under any name, or a file of a model, a checkpoint, a store or a run.
    """
    real = Path(os.path.realpath(path))
    if os.path.isdir(real):
        raise UserError(f"{option} {path} is a folder. Give the name of a file.")
    if os.path.isfile(real):
        for source in (Path(item).expanduser() for item in inputs if item is not None):
            if os.path.exists(source) and os.path.samefile(source, real):
                raise UserError(f"{option} {path} would replace {source}, which this command reads. Name another file.")
        for place in (Path(os.path.abspath(path)), real):
            if owner := _owner(place):
                raise UserError(f"{option} {path} would replace a file of {owner}. Name another file.")
    elif os.path.exists(path):
        return
    holder = next(parent for parent in real.parents if os.path.exists(parent))
    if not holder.is_dir():
        raise UserError(f"{option} {path} cannot be written, as {holder} is a file. Name another place.")
    if not os.access(holder, os.W_OK | os.X_OK):
        raise UserError(f"{option} {path} cannot be written: there is no permission to write in {holder}.")


def _owner(file: Path) -> str | None:
    """What `file` is a part of. Audio or text that was put beside a model's files is no part of it."""
    is_data = file.suffix in (".safetensors", ".bin", ".pt", ".pyt", ".arrow", ".json", ".jinja", ".model", ".yaml")
    is_data = is_data or file.name in ("vocab.txt", "merges.txt", "metrics.jsonl")
    marks = {"vocable.json": "model", "config.json": "model", "store.json": "store", "state.json": "checkpoint"}
    for folder in file.parents[:3] if is_data else ():
        for mark, kind in marks.items():
            is_sure = mark in ("vocable.json", "store.json") or any(folder.glob("*.safetensors"))
            if is_sure and (folder / mark).is_file():
                return f"the {kind} {folder}"
    if file.name in ("run.json", "config.yaml", "metrics.jsonl") and file.with_name("run.json").is_file():
        return f"the run {file.parent}"
    return "a model" if file.suffix in (".safetensors", ".bin", ".pt", ".pyt") else None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_metadata(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, ensure_ascii=False) + "\n")


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError:
        return b""


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold a JSON object. Restore it from a copy.")
    return content


class NewerFormatError(UserError):
    """A file from a later Vocable: not damaged, so never to be skipped or replaced."""


def read_metadata(path: Path) -> dict[str, Any]:
    content = read_json(path)
    version = content.pop("format_version", None)
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so it was not written by Vocable.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this Vocable reads up to {FORMAT_VERSION}. Upgrade Vocable."
        )
    return content


_LONGEST_NAME_BYTES = 240


def check_folder(folder: Path) -> None:
    """Files can be made in `folder`, once it is made itself."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise UserError(f"{existing} is not a folder, so nothing can be written in it. Choose another place.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UserError(f"Nothing can be written in {existing} ({error.strerror}). Choose another place.") from None


def check_not_input(path: str | PathLike[str], inputs: Mapping[Path, str]) -> None:
    """`inputs` says what each file or folder is, such as "the score"."""
    target = Path(path).expanduser()
    if not os.path.exists(target):
        return
    for source, what in inputs.items():
        if os.path.isdir(source) and source.resolve() in target.resolve().parents:
            raise UserError(f"{path} is part of {what}, and would be overwritten. Give another file name.")
        if os.path.exists(source) and target.samefile(source):
            raise UserError(f"{path} is {what} itself, which would be overwritten. Give another file name.")


def output_file(path: str | PathLike[str], inputs: Mapping[Path, str] | None = None, option: str = "--out") -> Path:
    """Where to write the result that is called `path`. A link is written through."""
    target = Path(path).expanduser()
    if len(os.fsencode(target.name)) > _LONGEST_NAME_BYTES:
        raise UserError(f"{path}: the name is too long for a file. Give a shorter one.")
    if os.fspath(path).endswith(("/", os.sep)):
        raise UserError(f"{path} is a folder. Give a file name.")
    check_not_input(path, inputs or {})
    check_output(target, option=option)
    if is_pipe(target):
        return target
    check_folder(followed(target).parent)
    return followed(target).absolute()


def is_pipe(path: Path) -> bool:
    """Or a device: something that is written to once, and never replaced."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())
