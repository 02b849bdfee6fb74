"""Train the base that `vocable train aligned` starts from, and write it into the package.

    python -m scripts.train_base OUT --librispeech DIR --russian DIR --corpus DIR... [KEY=VALUE]...

--librispeech is LibriSpeech's train-clean-5 (https://www.openslr.org/31), and --russian the folder msu_ru_nsh_clunits
of Debian's festvox-ru. Each --corpus has a train.jsonl: CMU ARCTIC's slt and bdl, and the Dutch voice nathalie. The
base's card credits these, so use no other data without changing it. It trains in two rounds, the second on
more and longer clips. The same command resumes them, in OUT.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import soundfile
import torch
from safetensors.torch import load_file, save_file

import vocable
from vocable.cli.words import split_words
from vocable.files import read_metadata, write_metadata
from vocable.models import MODEL_FILE, write_checksums
from vocable.recipes.aligned.config import BUILTIN_FOLDER

LANGUAGES = {"nathalie": "nl"}
SETTINGS = {"samples": 0, "listen.asr": None, "data.valid_fraction": 0.005, "data.language": "en-us"}
ROUNDS = {
    "short": (3.5, 25, {"train.steps": 8000, "train.tokens_per_step": 1200}),
    "long": (10, 30, {"train.steps": 8000, "train.tokens_per_step": 1800, "train.lr": 2.5e-3}),
}
"""The most minutes of each of LibriSpeech's readers and of each other speaker, and the settings."""


def shortest(rows, minutes):
    """Short clips put more speakers into each step."""
    chosen, seconds = [], 0
    for length, row in sorted(((soundfile.info(row["audio"]).duration, row) for row in rows), key=lambda pair: pair[0]):
        if seconds < 60 * minutes:
            chosen.append(row)
            seconds += length
    return sorted(chosen, key=lambda row: row["audio"])


def librispeech(folder, minutes):
    for reader in sorted(folder.iterdir()):
        lines = (
            (path, *line.split(" ", 1))
            for path in sorted(reader.glob("*/*.trans.txt"))
            for line in path.read_text().splitlines()
        )
        speaker = {"speaker": f"librispeech-{reader.name}", "language": "en-us"}
        rows = [
            {"audio": str(path.with_name(f"{name}.flac")), "text": f"{text.capitalize()}.", **speaker}
            for path, name, text in lines
        ]
        yield from shortest(rows, minutes)


def russian(folder, minutes):
    """A plus marks a stress there, which espeak-ng finds by itself."""
    lines = re.findall(r'\( (\w+) "(.*)" \)', (folder / "etc" / "txt.done.data").read_text(encoding="utf-8"))
    speaker = {"speaker": "nsh", "language": "ru"}
    rows = [
        {"audio": str(folder / "wav" / f"{name}.wav"), "text": text.replace("+", ""), **speaker} for name, text in lines
    ]
    return shortest(rows, minutes)


def corpus(folder, minutes):
    rows = map(json.loads, (folder / "train.jsonl").read_text(encoding="utf-8").splitlines())
    speaker = {"speaker": folder.name, "language": LANGUAGES.get(folder.name, "en-us")}
    return shortest([{"audio": str(folder / row["audio"]), "text": row["text"], **speaker} for row in rows], minutes)


def install(first, model):
    """With one speaker, the mean of all, and no graph: it is there to be trained further, and holds nobody's voice.

    The aligner is the `first` model's, on which the thresholds for screening clips were chosen.
    """
    for name in ("alignment", "codec"):
        shutil.copytree(first / name, BUILTIN_FOLDER / name, dirs_exist_ok=True)
    weights = load_file(model / "model.safetensors")
    for name, rows in weights.items():
        if name.endswith(("speakers.weight", "pitch_statistics")):
            weights[name] = rows.mean(0, keepdim=True, dtype=torch.float32).to(rows.dtype)
    save_file(weights, BUILTIN_FOLDER / "model.safetensors")
    shapes = json.loads((model / "config.json").read_text(encoding="utf-8")) | {"speakers": 1}
    (BUILTIN_FOLDER / "config.json").write_text(json.dumps(shapes, indent=1) + "\n")
    write_metadata(BUILTIN_FOLDER / MODEL_FILE, read_metadata(model / MODEL_FILE) | {"speakers": [], "languages": []})
    write_checksums(BUILTIN_FOLDER)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", help="for `vocable train`")
    parser.add_argument("--librispeech", type=Path, required=True)
    parser.add_argument("--russian", type=Path, required=True)
    parser.add_argument("--corpus", type=Path, action="append", required=True)
    options, base = parser.parse_intermixed_args(), None
    options.out.mkdir(parents=True, exist_ok=True)
    for name, (reader_minutes, speaker_minutes, settings) in ROUNDS.items():
        run, manifest = options.out / name, options.out / f"{name}.jsonl"
        if not (run / "model").is_dir():
            rows = [*librispeech(options.librispeech.resolve(), reader_minutes)]
            rows += russian(options.russian.resolve(), speaker_minutes)
            rows += [row for folder in options.corpus for row in corpus(folder.resolve(), speaker_minutes)]
            manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
            settings = SETTINGS | settings | {"model.base": base} | split_words(options.settings)[1]
            vocable.train("aligned", data=manifest, out=run, settings=settings)
        base = str(run)
    install(*(options.out / name / "model" for name in ROUNDS))


if __name__ == "__main__":
    main()
