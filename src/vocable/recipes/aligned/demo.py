"""The demo of the aligned recipe: learn a voice from a few minutes of speech, then read sentences that it never saw."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from vocable.config import Overrides
from vocable.console import note
from vocable.recipes.base import Recipe, TrainDemo
from vocable.reporting import REPORT_FILE
from vocable.text import espeak

SENTENCES = (
    "Hello. This sentence was not in my training data.",
    "Give me five minutes of your voice, and I will sound like you.",
)
_SETTINGS: Overrides = {
    "preset": None,
    "train": {"steps": 450, "eval_every": 150},
    "samples": 2,
    "listen": {"asr": None},
}


def aligned_demo(recipe: Recipe, out: Path, overrides: Overrides, train_demo: TrainDemo) -> dict[str, Any]:
    """`out` becomes a run, with the speech in its `demo` folder."""
    manifest = Path(str(files("vocable") / "demo_data" / "sentences" / "train.jsonl"))
    note("Training on under five minutes of bundled synthetic speech.")
    settings = _SETTINGS if espeak.is_available() else {**_SETTINGS, "model": {"units": "letters"}}
    result = train_demo(recipe.name, out, manifest, None, settings, overrides)
    model = recipe.load(str(out), "cpu")
    paths = [out / "demo" / f"sentence-{number}.wav" for number in range(1, len(SENTENCES) + 1)]
    for text, path in zip(SENTENCES, paths, strict=True):
        model.generate(text, seed=0).save(path)
        note(f'{path} says: "{text}"')
    note(f"Listen to them, and open {out / REPORT_FILE}")
    return {"run": result["run"], "audio": list(map(str, paths)), "text": list(SENTENCES)}
