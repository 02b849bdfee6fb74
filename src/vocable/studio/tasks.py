"""The long tasks, which call the Python API. `python -m` of this module is the process of a `Job`."""

import json
import os
import re
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

import vocable
from vocable.audio.decode import span_of
from vocable.console import mute, note
from vocable.corpus.content import content_hash
from vocable.corpus.readers import read_speech
from vocable.corpus.screening.verdict import clip_name
from vocable.corpus.transcription.whisper import DEFAULT_MODEL
from vocable.data.problems import Untranscribed
from vocable.data.records import Record
from vocable.errors import UserError, VocableError
from vocable.files import read_metadata, remove
from vocable.studio.clips import Row, read_rows, write_rows
from vocable.studio.folder import RECIPE, StudioFolder
from vocable.studio.jobs import log_of
from vocable.studio.recording import judge
from vocable.studio.voices import Run
from vocable.studio.wording import DOUBTS, LEFT_OUT_OF_TRAINING, explained, headline, place, plain

Settings = dict[str, Any]
_MISREAD = re.compile(r'the script has ".*", and (".*") is heard\..* data\.keep=(.+)$')


def _check_sources(folder: StudioFolder, data: Path) -> None:
    """A list of clips may name any file, and any number of speakers."""
    speakers = set()
    for item in read_speech(str(data)):
        record = item.record if isinstance(item, Untranscribed) else item
        for turn in record.turns if isinstance(record, Record) else ():
            speakers.add(turn.speaker)
            if outside := next((clip.path for clip in turn.clips if not folder.holds(clip.path)), None):
                raise UserError(f"{outside} is outside the studio's folder. Drop the recordings themselves in.")
    if len(speakers) > 1:
        names = ", ".join(sorted(speakers)[:5])
        raise UserError(f"These recordings are of several speakers ({names}). Drop in those of one person.")


def _checked(data: Path, manifest: Path, settings: Settings) -> tuple[list[Row], list[dict[str, str]]]:
    remove(manifest)
    problems = vocable.check(RECIPE, data, manifest=manifest, settings=settings)["problems"]
    return list(read_rows(manifest)), problems


def _brought_row(folder: StudioFolder, row: Row, heard: Mapping[str, str]) -> Row:
    """`heard` has, by a clip's name, what was said in place of the script's sentence."""
    profile, clip = folder.profile, row.clip(folder.path)
    if misreading := heard.get(clip_name(clip)):
        doubts = [f"It sounds more like {misreading}"]
    else:  # Clips that others have cut often end with their last sound.
        doubts = [DOUBTS[fault] for fault in judge(clip, row.text, profile.language).faults if fault != "cut off"]
    return row.changed(
        audio=clip.path.resolve().relative_to(folder.path).as_posix(),
        speaker=profile.name,
        language=profile.language,
        duration=row.duration or round(span_of(clip)[1], 3),
        digest=content_hash(clip).hex(),
        doubts=doubts,
        left_out=bool(misreading) or DOUBTS["silent"] in doubts,
    )


def bring(folder: StudioFolder, source: str, settings: Settings) -> dict[str, Any]:
    """Make clips of the recordings in `source`. A sentence that was misread is left out until it is reviewed."""
    data, manifest = folder.path / source, folder.hidden / "brought.jsonl"
    _check_sources(folder, data)
    # The clips are compared with each other later, with all that the studio has.
    settings = {"data.language": folder.profile.language, "data.screen": False, **settings}
    settings.setdefault("data.transcribe", DEFAULT_MODEL)
    rows, problems = _checked(data, manifest, settings)
    heard = {match[2]: match[1] for problem in problems if (match := _MISREAD.search(problem["message"]))}
    if heard:
        rows, problems = _checked(data, manifest, settings | {"data.keep": list(heard)})
    notes = [f"{place(problem['where'])}: {plain(problem['message'])}" for problem in problems]
    return {
        "rows": [_brought_row(folder, row, heard).model_dump() for row in rows],
        "notes": [text.replace(f"{data}{os.sep}", "").replace(f"{data}: ", "") for text in notes],
    }


def _kept(folder: StudioFolder, rows: Iterable[Row]) -> list[str]:
    return [clip_name(row.clip(folder.path)) for row in rows if row.is_kept]


def check(folder: StudioFolder, settings: Settings) -> dict[str, Any]:
    """Compare the clips with each other, as training will. Return the `doubts` by key, and what would help most."""
    manifest, rows = folder.hidden / "checked.jsonl", folder.clips.in_use()
    write_rows(manifest, (row.changed(audio=f"../{row.audio}") for row in rows))
    wanted = {"check.quality": find_spec("speechmos") is not None, "data.keep": _kept(folder, rows)}
    result = vocable.check(RECIPE, manifest, settings=wanted | settings)
    keys = {f"{manifest}:{number}": row.key for number, row in enumerate(rows, 1)}
    doubts, notes = defaultdict(list), []
    for problem in result["problems"]:
        message = re.sub(rf"^{re.escape(str(folder.path))}.*?\.\w+(?: from [\d.]+ s)? ", "it ", problem["message"])
        if key := keys.get(problem["where"]):
            doubts[key].append(headline(message))
        else:
            notes.append(plain(message))
    return {"doubts": doubts, "notes": notes, "advice": plain(result.get("enough", {}).get("most_helpful", ""))}


def _left_out_by(run: Run, log: str) -> dict[str, list[str]]:
    """The clips that a run's warnings name as left out, by key, so that the review shows them."""
    lines = re.findall(rf"{re.escape(run.manifest.name)}:(\d+)(?::| is) left out", log)
    rows = [run.rows[int(line) - 1] for line in lines]
    return {row.changed(audio=row.audio.removeprefix("../")).key: [LEFT_OUT_OF_TRAINING] for row in rows}


def train(folder: StudioFolder, number: int, settings: Settings) -> dict[str, Any] | None:
    """Train a voice, or resume its run, and export it. Return None if it was stopped."""
    run = Run(folder, number)
    usual = {
        "data.language": folder.profile.language,
        "data.skip_bad": True,
        "data.keep": _kept(folder, run.rows),
        "test_sentences": [run.sample_sentence()],
        "samples": 0,
        "listen.asr": None,  # So nothing is downloaded.
    }
    if not vocable.train(RECIPE, data=run.manifest, out=run.path, settings=usual | settings)["finished"]:
        return None
    if not run.is_finished:
        vocable.export(run.path, out=run.export, format="piper")
    return {"doubts": _left_out_by(run, log_of(folder.hidden, "train").read_text(errors="replace"))}


_TASKS: dict[str, Callable[..., dict[str, Any] | None]] = {"bring": bring, "check": check, "train": train}


def _stop_when_closed(pipe: int) -> None:
    """The request is repeated, as one that comes during an import may be swallowed."""
    os.read(pipe, 1)
    while True:
        signal.raise_signal(signal.SIGTERM)  # Within a process, Windows too runs the handler.
        time.sleep(5)


def _main(task: str, request: Path) -> None:
    # The two pipes move aside: libraries may print, and on Windows a read of stdin blocks the loading of others.
    from_studio, to_studio = os.dup(0), os.dup(1)
    mute(0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Training has its own, which saves first.
    threading.Thread(target=_stop_when_closed, args=(from_studio,), daemon=True).start()
    reply: dict[str, Any] = {}
    try:
        with FileLock(request.with_suffix(".lock")):  # That of a studio which was killed may still be saving.
            result = _TASKS[task](StudioFolder(request.parent.parent), **read_metadata(request))
        reply = {} if result is None else {"result": result}
    except KeyboardInterrupt:
        pass
    except (VocableError, OSError) as error:
        note(f"error: {error}")
        reply = {"error": explained(error)}
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(OSError), open(to_studio, "w", encoding="ascii", newline="\n") as pipe:
        print(json.dumps(reply), file=pipe)


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
