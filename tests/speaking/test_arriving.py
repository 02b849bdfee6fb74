"""Text that arrives as it is written, and speech that is heard as it is made."""

import io
import os
import random
import sys
import threading
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
import soundfile

import vocable
from tests.support.hummer import silences
from vocable import UserError
from vocable.speaking.model_text import ModelText

MARKDOWN = """# The plan

Dr. Lane paid $4.50 on Jan. 3rd, 1999. It was **very** cheap! "Why?" he asked. See [this. Or that](http://a.b/c.d) now.

1. First, mix 1,250.5 g. Then wait.
2. Call J. R. Smith at 5 p.m. on Monday

| Name | Age |
|---|---|
| Ann. Lee | 21 |

```python
x = 1

y = 2
```

Is x < 3? <!-- No. Never. --> Yes &amp; no… Stop. 你好。再见！The *real* end"""
SSML = """<?xml version="1.0"?>
<speak><p><s>It is 3.14</s><s>No. 5 won</s></p> One <break time="300ms"/> two. <break time="1s"/> Three.
<prosody rate="slow">Slow one. Slow two.</prosody> <sub alias="Go. Go on">x</sub> now.</speak>"""


def in_pieces(text, seed):
    draw, start = random.Random(seed), 0
    while start < len(text):
        end = start + (draw.randint(1, 12) if seed else 1)
        yield text[start:end]
        start = end


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("text", [MARKDOWN, SSML], ids=["markdown", "ssml"])
def test_pieces_are_read_as_the_whole_text_is(hummer, voice, text, seed):
    hummer.supports = replace(hummer.supports, delivery=True)
    whole = voice.generate(text, seed=1)
    prompts, hummer.prompts = hummer.prompts, []
    stream = voice.stream(in_pieces(text, seed), seed=1)
    audio = np.concatenate(list(stream))
    assert hummer.prompts == prompts and stream.stop_reason == "end"
    assert [word.text for word in stream.words] == [word.text for word in whole.words]
    np.testing.assert_allclose(silences(audio), silences(whole.audio), atol=0.015)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "text",
    [
        '<speak>One. Two. <break time="1s"/></speak>',
        '<speak><s>One two</s><break time="400ms"/>\n<break time="600ms"/></speak>\n',
        'One two!\n\n<break time="1s"/> ',
        'One two <break time="1s"/>',
    ],
)
def test_a_break_at_the_very_end_is_kept(voice, text, seed):
    streamed = np.concatenate(list(voice.stream(in_pieces(text, seed))))
    piped = vocable.generate("voice", text=in_pieces(text, seed), out=os.devnull)
    assert [silences(audio)[-1] for audio in (streamed, piped.audio)] == pytest.approx([1, 1], abs=0.015)


def test_a_sentence_is_spoken_before_the_next_piece_is_asked_for(hummer, voice):
    spoken = []

    def pieces():
        for piece in ["Hello th", "ere. ", "Ask Dr. ", "Lane for 1.", "5 more!\n", "Bye"]:
            yield piece
            spoken.append(len(hummer.prompts))

    list(voice.stream(pieces()))
    assert spoken == [0, 1, 1, 1, 2, 2] and hummer.texts[-1] == "Bye"


def test_a_sentence_that_seemed_whole_and_goes_on_loses_and_repeats_nothing(hummer, voice):
    list(voice.stream(iter(["It was late. ", "and dark. Go."])))
    assert hummer.texts == ["It was late.", "and dark.", "Go."]


@pytest.mark.parametrize("gap", [" ", "\n\n"])
def test_only_recent_text_is_read_again(hummer, voice, monkeypatch, gap):
    lengths, read = [], ModelText.sentences
    monkeypatch.setattr(
        ModelText,
        "sentences",
        lambda self, recent, *rest: lengths.append(len(recent.text)) or read(self, recent, *rest),
    )
    sentences = [f"The {'very ' * (20 + number % 7)}old hen ran." for number in range(60)]
    list(voice.stream(sentence + gap for sentence in sentences))
    assert hummer.texts == sentences and max(lengths) < 3500 < sum(map(len, sentences)) / 2


def test_pieces_with_nothing_to_say_are_refused(voice):
    with pytest.raises(UserError, match="nothing to say"):
        list(voice.stream(iter(["... ", "🙂\n"])))
    with pytest.raises(UserError, match="of type bytes"):
        list(voice.stream(iter([b"Hi."])))


@pytest.fixture
def speaker(tmp_path, monkeypatch):
    """A player that keeps what it is given, in the file that this returns."""
    (tmp_path / "bin").mkdir()
    (player := tmp_path / "bin" / "aplay").write_text("#!/bin/sh\n/bin/cat > played\n")
    player.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "played"


linux = pytest.mark.skipif(sys.platform != "linux", reason="The player is a shell script.")


@linux
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pipe_is_spoken_and_played_while_it_is_open(hummer, speaker, cli, monkeypatch, encoding):
    reading_end, writing_end = os.pipe()
    content = "A café. Go on.".encode(encoding)
    has_spoken, was_in_time, speak = threading.Event(), [], hummer.synthesize
    hummer.synthesize = lambda *arguments: has_spoken.set() or speak(*arguments)

    def write():
        with open(writing_end, "wb", buffering=0) as pipe:
            pipe.write(content[:-3])
            was_in_time.append(encoding != "utf-8" or has_spoken.wait(120))
            pipe.write(content[-3:])

    threading.Thread(target=write).start()
    with open(reading_end) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert cli("generate", "voice", "--text", "-", "--play", "--out", "a.wav").code == 0
    assert was_in_time == [True] and hummer.texts == ["A café.", "Go on."]
    assert np.array_equal(soundfile.read(io.BytesIO(speaker.read_bytes()))[0], soundfile.read("a.wav")[0])


@linux
def test_a_missing_or_failing_player_is_named(hummer, speaker, cli, tmp_path):
    (tmp_path / "bin" / "aplay").write_text("#!/bin/sh\nexit 1\n")
    outcome = cli("generate", "voice", "--text", "One. " * 30, "--play")
    assert outcome.code == 1 and "aplay could not play" in outcome.err
    (tmp_path / "bin" / "aplay").unlink()
    hummer.prompts = []
    outcome = cli("generate", "voice", "--text", "One.", "--play")
    assert outcome.code == 2 and "Install alsa-utils" in outcome.err and not hummer.prompts


def test_other_systems_play_through_portaudio(hummer, monkeypatch):
    sounddevice = MagicMock()
    monkeypatch.setitem(sys.modules, "sounddevice", sounddevice)
    monkeypatch.setattr("vocable.speaking.playback.sys", MagicMock(platform="darwin"))
    speech = vocable.generate("voice", text="One. Two.", play=True)
    writes = sounddevice.RawOutputStream.return_value.__enter__.return_value.write.call_args_list
    played = np.frombuffer(b"".join(call.args[0] for call in writes), "<i2")
    np.testing.assert_allclose(played / 2**15, speech.audio, atol=1e-4)
