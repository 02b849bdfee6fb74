"""Whatever the bytes, each parser ends in records or in our own error."""

import contextlib
import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.audio.test_audio import encoded, sweep, through_ffmpeg
from tests.corpus.forms import FORMS, ROWS, TEXTS, lhotse_cut, lines, put, put_audio, table
from vocable.corpus.readers import read_speech
from vocable.corpus.scan import scan
from vocable.corpus.scanned import ScannedRecord
from vocable.corpus.transcription import whisper
from vocable.corpus.transcription.script import Piece, Script, plain_letters
from vocable.data.config import SpeechDataConfig
from vocable.data.problems import Problem
from vocable.data.records import Clip
from vocable.errors import UserError

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

KEYS = "audio text speaker offset duration instruction language messages role content type url path training_mask"
KEYS += " supervisions recording sources source channel channels start custom transforms audio_channel bytes array"
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(), max_size=6)
    | st.sampled_from(["3/a.wav", "audio", "text", "file", "~x", "\0", "/", "..", "1e999", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=6,
)
PIECES = st.sampled_from([*'"|,;\t\n\r{}[]:\\ \0', '""', "audio", "text", "3/a", "é", "\ufeff"]).map(str.encode)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES | st.binary(max_size=3)), min_size=1, max_size=5)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Audio with no text is decoded for Whisper, which has a stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whisper, "open_whisper", lambda *_: lambda waveforms, *_: ["Heard."] * len(waveforms))
        yield put_audio(tmp_path_factory.mktemp("corpus"))


def edited(content, edits):
    for place, length, piece in edits:
        start = int(place * len(content))
        content = content[:start] + piece + content[start + length :]
    return content


def assert_ends_well(path):
    with contextlib.suppress(UserError):
        for item in scan(str(path), SpeechDataConfig()):
            if isinstance(item, Problem):
                assert str(item).encode()
            else:
                assert isinstance(item, ScannedRecord)
                assert all(turn.text.encode() and turn.speaker.encode() for turn in item.record.turns)
                assert all(0 < clip.seconds <= 30 for clip in item.all_clips())


@pytest.mark.parametrize("name", ["jsonl", "json_indented", "csv_line_breaks", "tsv", "filelist", "csv_no_header"])
@seeded
@given(edits=EDITS, encoding=st.sampled_from(["utf-8", "utf-8", "cp1252", "utf-16"]))
def test_damaged_manifests(corpus, name, edits, encoding):
    assert_ends_well(put(corpus / "data", edited(TEXTS[name].encode(encoding), edits)))


@seeded
@given(content=st.binary() | st.lists(PIECES).map(b"".join))
def test_any_bytes_as_a_manifest_or_a_transcript(corpus, content):
    assert_ends_well(put(corpus / "data", content))
    put(corpus / "3" / "a.txt", content)
    assert_ends_well(corpus / "3")


def replaced(value, data):
    """`value`, with something else in one place of it."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = replaced(value[key], data)
    return value


PLAIN = {"audio": "3/a.wav", "text": "a", "speaker": 1, "offset": 0, "duration": 0.5, "instruction": ["b"]}
SHAPES = {
    "plain": json.dumps({**PLAIN, "audio_channel": 0, "language": "en"}),
    "conversation": TEXTS["csm_conversations"].splitlines()[0],
    "cut": json.dumps({**lhotse_cut("3/a.wav", [{**PLAIN, "start": 0, "channel": 0, "custom": {}}]), "start": 0}),
}


@pytest.mark.parametrize("shape", SHAPES)
@seeded
@given(data=st.data())
def test_any_value_anywhere_in_a_json_row(corpus, shape, data):
    assert_ends_well(put(corpus / "data", json.dumps(replaced(json.loads(SHAPES[shape]), data))))


@seeded
@given(data=st.data())
def test_any_value_anywhere_in_a_table(corpus, data):
    cell = {"array": [0.1] * 40, "sampling_rate": 1000, "path": "3/a.wav", "bytes": None}
    try:
        pq.write_table(
            pa.Table.from_pylist([replaced({**json.loads(SHAPES["plain"]), "audio": cell}, data)]), corpus / "data"
        )
    except (pa.ArrowException, TypeError, AttributeError, OverflowError, UnicodeError):
        return  # No table can hold that.
    assert_ends_well(corpus / "data")


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries")
    tables = [FORMS["parquet_bytes"](folder), next(FORMS["saved_to_disk"](folder).glob("test/data-*"))]
    sounds = [encoded(sweep(8000, 0.2), kind, rate=8000) for kind in ("WAV", "FLAC", "OGG", "MP3")]
    return [*(path.read_bytes() for path in tables), *sounds, through_ffmpeg("ipod", "aac")]


@settings(seeded, max_examples=150)
@given(index=st.integers(0, 6), edits=EDITS)
def test_damaged_tables_and_audio(corpus, binaries, index, edits):
    overwrites = [(place, len(piece), piece) for place, _, piece in edits]
    assert_ends_well(put(corpus / "data", edited(binaries[index], overwrites)))


WORDS = st.lists(st.sampled_from([*'"|,;\t\n #', "a", "é b", "NA"]), max_size=8).map(lambda parts: "".join(parts))


@settings(seeded, max_examples=150)
@given(
    texts=st.lists(WORDS.filter(lambda text: text.strip()), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(texts=["a\n,\n;", "\n|"], delimiter="|", quoting=csv.QUOTE_MINIMAL)
def test_what_the_csv_and_json_modules_write_is_read_back(corpus, texts, delimiter, quoting):
    rows = [(ROWS[0].path, text, "ann") for text in texts]
    header = ("audio", "text", "speaker")
    as_json = lines(dict(zip(header, row, strict=True)) for row in rows)
    for content in (table(header, rows, delimiter=delimiter, quoting=quoting), as_json):
        records = list(read_speech(str(put(corpus / "data", content))))
        assert [record.turns[0].text for record in records] == [" ".join(text.split()) for text in texts]


SPEECH = st.lists(st.sampled_from(["the", "cat,", "sat.", "“On", "-", "猫", "1908", " ", " "]), max_size=12).map(
    "".join
)


@seeded
@given(text=SPEECH, heard=st.lists(SPEECH, min_size=1, max_size=4))
def test_a_script_loses_no_letter_and_no_piece_is_given_two_texts(text, heard):
    script = Script("script.txt", [(1, text)], "en", 1.0)
    assert plain_letters(script.text(range(len(script.units)))) == plain_letters(text)
    matches = script.locate([Piece(Clip(Path("a.wav"), n / 4, 0.25), words) for n, words in enumerate(heard)])
    places = [place for match in matches for place in match.pieces]
    assert places == sorted(set(places))
