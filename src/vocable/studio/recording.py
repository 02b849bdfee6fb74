"""Adding clips and deciding about them: a new take, the user's review, and how much speech there is."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from vocable.audio.decode import decode, span_of
from vocable.corpus.aligner.hmm import Aligner
from vocable.corpus.sufficiency import PLENTY_FACTOR, expectation
from vocable.corpus.takes import Room, Verdict, judge_room, judge_take
from vocable.data.records import Clip
from vocable.data.tables import clean_text
from vocable.errors import UserError
from vocable.files import atomic
from vocable.studio.clips import Row
from vocable.studio.folder import RECIPE, StudioFolder
from vocable.studio.wording import DOUBTS
from vocable.text.languages import is_sayable

MAX_TAKE_SECONDS = 30


@cache
def _base_aligner() -> Aligner:
    return Aligner.read(Path(str(files("vocable") / "recipes" / RECIPE / "base" / "alignment")))


def judge(clip: Clip, text: str, language: str) -> Verdict:
    return judge_take(*decode(clip), text, language, _base_aligner())


def _checked_text(text: str) -> str:
    if not is_sayable(text := clean_text(text)):
        raise UserError("Write the words that are said in the recording.")
    return text


def _write_wav(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)
        try:
            _, seconds, _ = span_of(Clip(partial))
        except UserError:
            raise UserError("The recording came out empty or damaged. Record it again.") from None
        if seconds > MAX_TAKE_SECONDS:
            raise UserError(f"A take may last {MAX_TAKE_SECONDS} seconds. Record it again.")


def check_room(folder: StudioFolder, content: bytes) -> Room:
    path = folder.hidden / "room.wav"
    _write_wav(path, content)
    try:
        return judge_room(*decode(Clip(path)))
    finally:
        path.unlink(missing_ok=True)


def add_take(folder: StudioFolder, content: bytes, text: str, replaces: str | None) -> Row:
    """Save a WAV file whole, judge it, and list the speech in it. Sent twice, it is saved once."""
    profile = folder.profile
    text = _checked_text(text)
    digest = hashlib.sha256(content).hexdigest()[:32]
    with folder.clips.editing() as rows:
        if known := next((row for row in rows.values() if (row.digest, row.text) == (digest, text)), None):
            return known
        path = folder.takes / f"{len(rows) + 1:04}-{digest[:8]}.wav"
        _write_wav(path, content)
        faults, start, end = judge(Clip(path), text, profile.language)
        row = Row(
            audio=path.relative_to(folder.path).as_posix(),
            text=text,
            speaker=profile.name,
            language=profile.language,
            offset=round(start, 3),
            duration=int((end - start) * 1000) / 1000,
            digest=digest,
            doubts=tuple(DOUBTS[fault] for fault in faults),
            left_out="silent" in faults,
        )
        rows[row.key] = row
        if replaces in rows and (rows[replaces].left_out or not row.left_out):
            rows[replaces] = rows[replaces].changed(left_out=True, reviewed=True, replaced_by=row.key)
    return row


def _latest_take(rows: Mapping[str, Row], row: Row) -> Row:
    seen = {row.key}
    while row.replaced_by and row.replaced_by in rows and row.replaced_by not in seen:
        row = rows[row.replaced_by]
        seen.add(row.key)
    return row


def review(folder: StudioFolder, key: str, text: str | None, left_out: bool | None, reviewed: bool) -> Row:
    """Change a clip's line, and never its audio. A take that is put back displaces the one that replaced it."""
    with folder.clips.editing() as rows:
        if key not in rows:
            raise UserError("That clip is no longer in the list. Reload the page.")
        row = rows[key].changed(reviewed=reviewed)
        if text is not None:
            original = row.original_text or row.text
            text = _checked_text(text)
            row = row.changed(text=text, original_text=None if text == original else original)
        if left_out is not None:
            row = row.changed(left_out=left_out)
        if not row.left_out and row.replaced_by in rows:
            latest = _latest_take(rows, row)
            rows[latest.key] = latest.changed(left_out=True, reviewed=True, replaced_by=key)
            row = row.changed(replaced_by=None)
        rows[key] = row
    return row


def add_brought(folder: StudioFolder, brought: Sequence[Row]) -> list[Row]:
    """Add the clips that the list lacks, and return those."""
    added = []
    with folder.clips.editing() as rows:
        digests = {row.digest for row in rows.values()}
        for row in brought:
            if row.digest not in digests and row.key not in rows:
                digests.add(row.digest)
                added.append(rows.setdefault(row.key, row))
    return added


def add_doubts(folder: StudioFolder, doubts: Mapping[str, Sequence[str]]) -> None:
    """A clip that has been doubted before keeps its reasons, and the user's decision."""
    with folder.clips.editing() as rows:
        for key, reasons in doubts.items():
            if key in rows and not rows[key].doubts and not rows[key].left_out:
                rows[key] = rows[key].changed(doubts=reasons, reviewed=False)


def seconds_of(rows: Sequence[Row]) -> float:
    return sum(row.duration or 0.0 for row in rows)


def meter(folder: StudioFolder, least: float, enough: float) -> dict[str, Any]:
    """`least` is the seconds that the recipe accepts, and `enough` those that it advises."""
    rows = folder.clips.rows().values()
    in_use = [row for row in rows if not row.left_out]
    seconds = seconds_of(in_use)
    return {
        "seconds": seconds,
        "least": least,
        "enough": enough,
        "plenty": PLENTY_FACTOR * enough,
        "expect": expectation(seconds, float("inf"), least, enough),
        "clips": len(in_use),
        "left_out": len(rows) - len(in_use),
        "doubtful": sum(row.is_doubtful for row in rows),
    }
