"""Write the train, validation and test lists of the manual's piano and digit results.

python scripts/make_splits.py piano ASAP OUT     a clone of github.com/CPJKU/asap-dataset
python scripts/make_splits.py digits FSDD OUT    a clone of github.com/Jakobovski/free-spoken-digit-dataset
"""

import argparse
import json
import re
from pathlib import Path

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PIANO_SPLIT = Path(__file__).with_name("piano_split.txt")
FROM_MIDI_SCORES = ("Liszt/Mephisto_Waltz", "Liszt/Sonata", "Schubert/Wanderer_fantasie")
"""The measured run had these training scores only as MIDI."""


def piano_lists(source: Path) -> dict[str, list[str]]:
    """`test-several.txt` has the test scores with several performances, on which pianists can be compared too."""
    lists: dict[str, list[str]] = {}
    for line in PIANO_SPLIT.read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            continue
        split, folder, *performances = line.split()
        score = source / folder / ("midi_score.mid" if folder in FROM_MIDI_SCORES else "xml_score.musicxml")
        pairs = [f"{score}|{source / folder / name}.mid" for name in performances]
        lists.setdefault(f"{split}.txt", []).extend(pairs)
        if split == "test" and len(pairs) > 1:
            lists.setdefault("test-several.txt", []).extend(pairs)
    return lists


def digit_lists(source: Path) -> dict[str, list[str]]:
    """Takes 0 to 4 are the data set's own test set. Takes 5 and 6 are for validation."""
    lists: dict[str, list[str]] = {}
    for path in sorted(source.rglob("*")):
        if match := re.fullmatch(r"(\d)_([a-z]+)_(\d+)\.(wav|flac)", path.name):
            take = int(match[3])
            split = "test" if take < 5 else "valid" if take < 7 else "train"
            record = {"audio": str(path), "text": DIGITS[int(match[1])], "speaker": match[2]}
            lists.setdefault(f"{split}.jsonl", []).append(json.dumps(record))
    return lists


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", choices=("piano", "digits"))
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    source = arguments.source.resolve()
    if arguments.data == "piano" and not (source / "metadata.csv").is_file():
        parser.error(f"{source} has no metadata.csv. Give a clone of ASAP.")
    lists = piano_lists(source) if arguments.data == "piano" else digit_lists(source)
    if not lists:
        parser.error(f"{source} has no recordings with names such as 0_george_0.wav.")
    if taken := [name for name in lists if (arguments.out / name).exists()]:
        parser.error(f"{arguments.out / taken[0]} exists. Give another OUT.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, lines in lists.items():
        (arguments.out / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        print(f"{arguments.out / name}: {len(lines)} records")


if __name__ == "__main__":
    main()
