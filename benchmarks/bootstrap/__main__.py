"""Does a speech language model learn to read, from the speech of three small voices?

    python -m benchmarks.bootstrap RECIPE OUT [--data DIR] [--split valid] [KEY=VALUE]...

`aligned` voices of arctic-slt, arctic-bdl and kathleen read public text. RECIPE's `reader` preset trains on that for an
hour, as OUT/run, and is judged on arctic-slt's sentences. The RECIPE `mixing` fine-tunes SmolLM2 as `orpheus` twice:
with text mixed in, as OUT/run, and without. The same command resumes, and OUT/results.json keeps the figures.

KEY=VALUE is for `vocable train`, but generate.KEY=VALUE is only for the takes that are judged, and teacher.KEY=VALUE
for the teachers. A finished run at DIR/teachers/SPEAKER, or a link to one, is used as that teacher. The speakers are
judged by Resemblyzer: `pip install --no-deps resemblyzer`.
"""

import argparse
import json
import os
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.bootstrap import mixing
from benchmarks.bootstrap.data import Data, is_finished, train
from benchmarks.bootstrap.judges import Judges
from benchmarks.bootstrap.scores import Scores
from benchmarks.bootstrap.texts import WORDNET
from vocable.cli.words import split_words
from vocable.config import flatten, nest
from vocable.errors import VocableError
from vocable.files import write_text
from vocable.training.resolving import resolve_settings

RECIPES = {
    "csm": {"data.speaker_context": True},
    "orpheus": {},
    "voxinstruct": {},
}
QUIET = {"samples": 0, "listen.asr": None}
READER = {"preset": "reader", "train.minutes": 60}


class Results:
    """OUT/results.json. A group of figures is measured again only if what it follows from has changed."""

    def __init__(self, out):
        self._path = out / "results.json"
        self.groups = json.loads(self._path.read_text()) if self._path.exists() else {}

    def save(self, name, figures):
        self.groups[name] = figures
        write_text(self._path, json.dumps(self.groups, indent=1))

    def measure(self, name, basis, figures):
        if self.groups.get(name, {}).get("basis") != basis:
            self.save(name, {**figures(), "basis": basis})
        return {key: value for key, value in self.groups[name].items() if key not in ("basis", "heard")}

    def train(self, recipe, run, data, valid, settings):
        """The CPU time adds up over stops, and includes the run's evaluations."""
        before = self.groups.get(run.name, {}) if run.exists() else {}
        began, was_finished = time.process_time(), is_finished(run)
        figures = {"steps": None}
        try:
            stages = train(recipe, run, data, valid, settings)["stages"]
            figures = {key: {name: stage[key] for name, stage in stages.items()} for key in ("steps", "valid")}
        finally:
            trained = not was_finished or figures["steps"] != before.get("steps")
            minutes = before.get("cpu_minutes", 0) + trained * (time.process_time() - began) / 60
            self.save(run.name, {**before, **figures, "cpu_minutes": minutes})
        return self.groups[run.name]


def weights_of(run):
    return json.loads((run / "model" / "checksums.json").read_text())


def codec_settings(recipe, settings):
    """The `reader` preset's, unless `settings` has others."""
    given = {key: value for key, value in settings.items() if key.split(".")[0] in ("builtin", "codebooks", "preset")}
    resolved = resolve_settings(recipe, nest(READER | given))[1]
    return {**flatten(resolved.builtin.model_dump(), "builtin."), "codebooks": resolved.codebooks}


def prove_reading(options, data, settings, generation, judges):
    recipe, run, results = options.recipe, options.out / "run", Results(options.out)
    store = partial(data.store, codec_settings=codec_settings(recipe, settings))
    stores = [store("train"), *([store("paced")] if recipe == "voxinstruct" else [])]
    figures = {"run": results.train(recipe, run, stores, store("valid"), READER | QUIET | RECIPES[recipe] | settings)}
    scores = Scores(run, data, options.split, options.sentences, judges, generation)
    groups = {"reading": scores.reading}
    if recipe == "csm":
        groups["context"] = partial(scores.context, options.unheard)
    elif recipe == "voxinstruct":
        groups["instructions"] = scores.instructions
    basis = [weights_of(run), options.sentences, generation, list(map(str, options.unheard))]
    figures |= {name: results.measure(f"{options.split}/{name}", basis, group) for name, group in groups.items()}
    shared = Results(stores[0].parent)  # The floor is the codec's, whichever model is judged.
    return figures | {"floor": shared.measure(f"{options.split}/floor", [options.sentences], scores.floor)}


def prove_mixing(options, data, settings):
    results, store = Results(options.out), data.store("train", codec_settings("orpheus", settings))
    valid, mix, phrases = mixing.write_sources(data, options.out)
    settings = mixing.SETTINGS | QUIET | settings
    base, sentences = settings["model.base"], data.transcripts(options.split)[: options.sentences]
    perplexities = partial(mixing.perplexities, base=base, texts={"sentences": sentences, "phrases": phrases})
    before = results.measure(f"{options.split}/before", [base, options.sentences], partial(perplexities, base))
    figures = {"before": {"perplexity": before}}
    for name, run, more in (("speech_only", options.out / "speech-only", {}), ("mixed", options.out / "run", mix)):
        training = results.train("orpheus", run, store, valid, settings | more)
        basis = [weights_of(run), options.sentences]
        after = results.measure(f"{options.split}/{name}", basis, partial(perplexities, run / "model"))
        figures[name] = {**training, "perplexity": after}
    kept = {kind: mixing.kept_share(*(one["perplexity"][kind] for one in figures.values())) for kind in before}
    return figures | {"kept": kept}


def parse(arguments):
    speech = Path(os.environ.get("VOCABLE_TEST_DATA", ".")) / "speech"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", choices=[*RECIPES, "mixing"])
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--data", type=Path, help="the teachers and their speech, which runs can share (OUT/data)")
    parser.add_argument(
        "--corpus",
        type=Path,
        action="append",
        help="a teacher's train.jsonl, valid.jsonl and test.jsonl; repeat it (the three in $VOCABLE_TEST_DATA/speech)",
    )
    parser.add_argument("--unheard", type=Path, action="append", help="a corpus for csm to clone (nathalie)")
    parser.add_argument("--text", type=Path, action="append", help=f"a text file, or WordNet's folder ({WORDNET})")
    parser.add_argument("--phrases", type=int, default=24_000, help="how many the teachers read (%(default)s)")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    parser.add_argument("--sentences", type=int, help="judge only the split's first so many")
    options = parser.parse_intermixed_args(arguments)
    options.corpus = options.corpus or [speech / name for name in ("arctic-slt", "arctic-bdl", "kathleen")]
    options.unheard = (options.unheard or [speech / "nathalie"]) if options.recipe == "csm" else []
    options.text = options.text or [WORDNET]
    for corpus in (*options.corpus, *options.unheard):
        if not (corpus / "valid.jsonl").is_file():
            parser.error(f"{corpus} has no valid.jsonl. Set VOCABLE_TEST_DATA, or give --corpus and --unheard.")
    for source in options.text:
        if not source.exists():
            parser.error(f"{source} was not found. Give --text FILE, or get WordNet: apt install wordnet-base")
    return options


def section(settings, name):
    """Take the settings `name.KEY` out of `settings`."""
    keys = [key for key in settings if key.startswith(f"{name}.")]
    return {key.removeprefix(f"{name}."): settings.pop(key) for key in keys}


def run(options, judges):
    settings = dict(split_words(options.settings)[1])
    teacher, generation = section(settings, "teacher"), section(settings, "generate")
    folder = (options.data or options.out / "data").resolve()
    data = Data(folder, tuple(options.corpus), tuple(options.text), options.phrases, teacher)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.recipe == "mixing":
        return prove_mixing(options, data, settings)
    return prove_reading(options, data, settings, generation, judges)


def main():
    options = parse(None)
    if options.recipe in ("csm", "voxinstruct") and find_spec("resemblyzer") is None:
        raise SystemExit("Resemblyzer judges the speakers. Install it: pip install --no-deps resemblyzer")
    try:
        print(json.dumps(run(options, Judges(options.split)), indent=1))
    except VocableError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
