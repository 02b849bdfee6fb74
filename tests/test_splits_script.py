"""scripts/make_splits.py gives the records of the manual's results."""

import json
import re
import runpy
from pathlib import Path

import pytest

from tests.support.speech import read_jsonl

SCRIPT = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "make_splits.py"))


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_the_digits_are_split_as_they_were_measured(split, real_data):
    folder = real_data / "speech" / "digits"
    rows = map(json.loads, SCRIPT["digit_lists"](folder)[f"{split}.jsonl"]), read_jsonl(folder / f"{split}.jsonl")
    ours, measured = ({(Path(row["audio"]).name, row["text"], row["speaker"]) for row in each} for each in rows)
    assert ours == measured


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_the_piano_is_split_as_it_was_measured(split, real_data):
    ours = [line.partition("|")[2] for line in SCRIPT["piano_lists"](Path("asap"))[f"{split}.txt"]]
    measured = [line.partition("|")[2] for line in (real_data / "midi" / f"{split}.txt").read_text().splitlines()]
    assert list(map(Path, ours)) == list(map(Path, measured))


def test_no_piano_piece_is_in_two_lists_and_pianists_are_compared_on_scores_with_several():
    lists = SCRIPT["piano_lists"](Path("asap"))
    folders = {name: [Path(line.partition("|")[0]).parent for line in lines] for name, lines in lists.items()}
    assert folders.pop("test-several.txt") == [
        item for item in folders["test.txt"] if folders["test.txt"].count(item) > 1
    ]
    # ASAP has a folder for each way in which a piece's repeats were played.
    pieces = [{re.sub(r"_(no_|extra_|repeat).*", "", str(folder)) for folder in each} for each in folders.values()]
    assert sum(map(len, pieces)) == len(set().union(*pieces))
