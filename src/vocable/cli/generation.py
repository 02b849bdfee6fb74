"""Generating from a model."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from vocable.api.generation import run_generate
from vocable.cli.options import Device, Json, Model, Settings
from vocable.cli.output import print_result
from vocable.config import parse_assignments, without_section
from vocable.errors import CutOffError, UserError
from vocable.files import check_not_input, is_pipe
from vocable.models import STDOUT
from vocable.text_files import decode


def _option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def _piped_text() -> Iterator[str]:
    """Yield the text of a pipe as it is written. Only UTF-8 can be read so: another encoding is told from the whole."""
    stdin: Any = sys.stdin.buffer
    utf8 = codecs.getincrementaldecoder("utf-8")()
    while content := stdin.read1():
        unfinished = utf8.getstate()[0]
        try:
            text = None if b"\0" in content else utf8.decode(content)
        except UnicodeDecodeError:
            text = None
        if text is None:
            yield decode(unfinished + content + stdin.read(), "stdin")
            return
        yield text
    if unfinished := utf8.getstate()[0]:
        yield decode(unfinished, "stdin")


def _read_stdin(outputs: list[str | None], is_live: bool) -> str | Iterator[str]:
    """Where the speech `is_live`, a text that is still being written is not waited for."""
    for path in filter(None, outputs):
        check_not_input(path, {Path("/dev/stdin"): "the text"})
    if is_live and not sys.stdin.buffer.seekable():
        return _piped_text()
    return decode(sys.stdin.buffer.read(), "stdin")


def _print_parts(plan: dict[str, Any], as_json: bool) -> None:
    """Print a line for each part, and an empty one for the longer pause after a paragraph."""
    if as_json:
        print_result(plan, as_json)
        return
    parts = plan["parts"]
    for number, part in enumerate(parts, 1):
        gap = "\n" if part["pause"] == "paragraph" and "name" not in part and number < len(parts) else ""
        phonemes = f"\n  /{part['phonemes']}/" if "phonemes" in part else ""
        print((f"{part['name']}: " if "name" in part else "") + part["spoken"] + phonemes + gap)


def _for_people(summary: dict[str, Any]) -> dict[str, Any]:
    """Leave out the word times, and the parts of which there is nothing to tell."""
    short = {name: value for name, value in summary.items() if name not in ("words", "parts")}
    if "speech" in summary:
        short["speech"] = {name: _for_people(line) for name, line in summary["speech"].items()}
    if parts := summary.get("parts"):
        notable = {
            number: part
            for number, part in parts.items()
            if part["attempts"] > 1 or part["stop_reason"] != "end" or part["wer"] is not None
        }
        short |= {"parts_spoken": len(parts), "parts": notable or None}
    return short


def _print_summary(out: str | None, result: Any, as_json: bool) -> None:
    summary = result.summary() if as_json else _for_people(result.summary())
    with redirect_stdout(sys.stderr) if out == STDOUT else nullcontext():
        print_result({"out": out, **summary}, as_json)


def generate(
    model: Model,
    settings: Settings = None,
    out: Annotated[
        str | None,
        _option("The output file: for speech WAV, MP3, FLAC or Opus, or - for stdout. A folder, for several.", "FILE"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an output file even if Vocable did not generate it.")
    ] = False,
    play: Annotated[bool, typer.Option("--play", help="Say the speech aloud.")] = False,
    text: Annotated[str | None, _option("The text to speak: plain, Markdown or SSML. - reads it from stdin.")] = None,
    speaker: Annotated[str | None, _option("One of the model's speakers.", "NAME")] = None,
    voice: Annotated[str | None, _option("Voice cloning: a reference recording.", "AUDIO")] = None,
    voice_text: Annotated[str | None, _option("The transcript of --voice. By default Whisper makes it.")] = None,
    context: Annotated[str | None, _option("Earlier turns of the conversation, with their audio.", "DATA")] = None,
    instruction: Annotated[str | None, _option("A style instruction, with the words in double quotes.")] = None,
    language: Annotated[str | None, _option("The language of the text, such as de, if not the voice's.")] = None,
    prompt: Annotated[str | None, _option("A speech prompt for the instruction to continue.", "AUDIO")] = None,
    requests: Annotated[str | None, _option("Batch generation: a file of texts, one to a line.", "FILE")] = None,
    subtitles: Annotated[str | None, _option("Also write subtitles, from the word timestamps.", "SRT")] = None,
    score: Annotated[str | None, _option("A score to play, as MIDI or MusicXML, or a folder of them.", "FILE")] = None,
    soundfont: Annotated[str | None, _option("Also write audio, with this SoundFont or `builtin`.", "SF2")] = None,
    seed: Annotated[int | None, _option("The random seed. The same seed gives the same result.")] = None,
    temperature: Annotated[float | None, _option("The sampling temperature. 0 is greedy decoding.")] = None,
    top_k: Annotated[int | None, _option("Top-k sampling: keep the K likeliest tokens.", "K")] = None,
    top_p: Annotated[
        float | None, _option("Nucleus sampling: keep the likeliest tokens whose probabilities sum to P.", "P")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each part as it will be spoken, and make no audio.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Generate speech, a piano performance or phonemes from a model."""
    if out is None and not dry_run and not play:
        raise UserError("Say where the result goes, with --out. Or hear speech with --play.")
    overrides = without_section(parse_assignments(settings or []), "generate")
    is_live = not dry_run and (play or out == STDOUT or (out is not None and is_pipe(Path(out))))
    words = _read_stdin([out, subtitles], is_live) if text == "-" else text
    options = {
        "text": words,
        "speaker": speaker,
        "voice": voice,
        "voice_text": voice_text,
        "context": context,
        "requests": requests,
        "instruction": instruction,
        "language": language,
        "prompt": prompt,
        "subtitles": subtitles,
        "score": score,
        "soundfont": soundfont,
        "seed": seed,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "play": play or None,
        "overwrite": overwrite or None,
    }
    request = overrides | {name: value for name, value in options.items() if value is not None}
    if dry_run:
        _print_parts(run_generate(model, request, None, device, dry_run=True, keep_audio=False), as_json)
        return
    try:
        result = run_generate(model, request, out, device, dry_run=False, keep_audio=False)
    except CutOffError as error:
        _print_summary(out, error.result, as_json)
        raise
    _print_summary(out, result, as_json)
