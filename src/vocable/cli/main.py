"""The `vocable` command."""

import inspect
import io
import os
import sys
from typing import Annotated, Any

import typer

from vocable import api
from vocable.cli.output import print_check, print_result
from vocable.cli.words import split_words
from vocable.config import merge, parse_assignments, without_section
from vocable.errors import UserError, VocableError

app = typer.Typer(
    help="Train, evaluate and run language models over speech, music and phoneme tokens.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="The recipe's name, such as csm.")]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file or folder of data, or a store.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, a model folder or a hub id.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@app.command()
def demo(
    recipe: Recipe = "csm",
    settings: Settings = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="Where to put the run and its output.")] = "vocable-demo",
    as_json: Json = False,
) -> None:
    """Run the whole pipeline on a little bundled data, on the CPU and with no download."""
    if "=" in recipe:
        recipe, settings = "csm", [recipe, *(settings or [])]
    print_result(api.demo(recipe, out=out, settings=parse_assignments(settings or [])), as_json)


@app.command()
def check(
    recipe: Recipe,
    data: Data,
    settings: Settings = None,
    manifest: Annotated[str | None, typer.Option(help="Write the usable speech records here, as JSONL.")] = None,
    as_json: Json = False,
) -> None:
    """Say what is in the data, and what is wrong with it."""
    report = api.check(recipe, data, manifest=manifest, settings=parse_assignments(settings or []))
    print_check(report, as_json)
    if not report["records"] or any(problem["severity"] == "error" for problem in report["problems"]):
        raise typer.Exit(UserError.exit_code)


@app.command()
def prepare(
    recipe: Recipe,
    data: Data,
    out: Annotated[str, typer.Option(metavar="STORE", help="The store's folder.")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Tokenise data once, into a store that runs can share."""
    print_result(api.prepare(recipe, data, out=out, settings=parse_assignments(settings or [])), as_json)


@app.command(context_settings={"ignore_unknown_options": True})
def train(
    first: Annotated[str, typer.Argument(metavar="RECIPE|CONFIG", help="A recipe's name, or a YAML file.")],
    settings: Settings = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run's folder. Given again, the run resumes.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="Training data: a file, a folder or a store.")] = None,
    valid: Annotated[str | None, typer.Option(help="Validation data. By default, a part is held out.")] = None,
    nproc: Annotated[int, typer.Option(help="Processes to train with, one per GPU.")] = 1,
    resume: Annotated[str | None, typer.Option(metavar="CHECKPOINT", help="Go on from this checkpoint.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Rehearse, and print peak memory and time.")] = False,
    as_json: Json = False,
) -> None:
    """Train or fine-tune a model.

    It also takes the configs and flags of csm-hf, VyvoTTS, Orpheus, VoxInstruct, PhonemeTransformers and aria-style
    MIDI trainers, and prints what they become.
    """
    recipe, layer = split_words([first, *(settings or [])])
    result = api.train(
        recipe, out=out, data=data, valid=valid, nproc=nproc, resume=resume, dry_run=dry_run, settings=layer
    )
    print_result(result, as_json)


@app.command()
def evaluate(
    model: Model,
    data: Annotated[str, typer.Option(help="A file or folder of data, or a store.")],
    settings: Settings = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on data."""
    print_result(api.evaluate(model, data, device=device, settings=parse_assignments(settings or [])), as_json)


@app.command()
def generate(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to write the result; a folder, with --requests.")],
    settings: Settings = None,
    text: Annotated[str | None, typer.Option(help="What to say.")] = None,
    speaker: Annotated[str | None, typer.Option(help="Who says it.")] = None,
    context: Annotated[str | None, typer.Option(metavar="DATA", help="Earlier turns, with their audio.")] = None,
    instruction: Annotated[str | None, typer.Option(help="What to say and how, in one sentence.")] = None,
    language: Annotated[str | None, typer.Option(help="Of the instructed speech, such as en.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="AUDIO", help="Speech for the instruction to continue.")] = None,
    requests: Annotated[str | None, typer.Option(metavar="FILE", help="Things to say, one to a line.")] = None,
    score: Annotated[str | None, typer.Option(metavar="MIDI", help="A score to play.")] = None,
    soundfont: Annotated[str | None, typer.Option(metavar="SF2", help="Also write the playing as audio.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same result.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 always takes the likeliest choice.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample among this many choices.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Sample among the choices that hold this much.")] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Generate from a model."""
    layer = without_section(parse_assignments(settings or []), "generate")
    flags = {"text": text, "speaker": speaker, "context": context, "score": score, "soundfont": soundfont}
    flags |= {"instruction": instruction, "language": language, "prompt": prompt, "requests": requests}
    if requests is not None and os.path.isfile(os.path.expanduser(out)):
        raise UserError(f"{out} is a file. With a list of requests, --out takes a folder.")
    loaded = api.load(model, device=device)
    taken = [name for name in flags if name in inspect.signature(loaded.generate).parameters]
    if refused := [name for name in _given(**flags) if name not in taken]:
        advice = f"It takes: {', '.join(f'--{name}' for name in taken)}." if taken else "Leave it out."
        raise UserError(f"{model} does not take --{refused[0]}. {advice}")
    sampling = _given(seed=seed, temperature=temperature, top_k=top_k, top_p=top_p)
    result = loaded.generate(**merge(layer, _given(**flags), sampling))
    result.save(out)
    print_result({"out": out, **result.summary()}, as_json)


@app.command()
def export(
    model: Model,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[str, typer.Option(help="transformers; for csm also sesame or csm-hf.")] = "transformers",
    dtype: Annotated[str, typer.Option(help="fp32, or bf16 at half the size.")] = "fp32",
    adapter: Annotated[bool, typer.Option("--adapter", help="Write LoRA for peft, instead of merging it.")] = False,
    base: Annotated[str | None, typer.Option(help="What the adapter goes on. By default, the run's base.")] = None,
    push: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Upload the result to the hub.")] = None,
    as_json: Json = False,
) -> None:
    """Write a model for another library, then reload it and compare its logits."""
    print_result(api.export(model, out=out, format=format, dtype=dtype, adapter=adapter, base=base, push=push), as_json)


@app.command()
def segment(
    model: Model,
    data: Data,
    out: Annotated[str, typer.Option(metavar="FILE", help="Gets a line for each utterance, in the data's notation.")],
    settings: Settings = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Cut utterances of phonemes into words, with no labels."""
    result = api.segment(model, data, out=out, device=device, settings=parse_assignments(settings or []))
    print_result({"out": out, **result.summary()}, as_json)


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default RUN/report.html, or ./report.html.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Also write each run's loss.csv and epoch.csv.")] = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page to look at and listen to."""
    print_result(api.report(*runs, out=out, csv=csv), as_json)


@app.command()
def serve(
    model: Model,
    settings: Settings = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8000,
    api_key: Annotated[str | None, typer.Option(help="Clients must send it. Also read from VOCABLE_API_KEY.")] = None,
    max_chars: Annotated[int, typer.Option(help="The longest text of a request.")] = 4096,
    max_queue: Annotated[int, typer.Option(help="Requests that may wait. More get a 429.")] = 64,
    device: Device = "auto",
) -> None:
    """Serve a speech model through OpenAI's speech API, with a page to try it."""
    options = _given(host=host, port=port, api_key=api_key, max_chars=max_chars, max_queue=max_queue, device=device)
    api.serve(model, settings=parse_assignments(settings or []), **options)


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold phonemes, nor most names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="vocable")
    except VocableError as error:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
