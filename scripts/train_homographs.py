"""Train the English homograph classifier on the train split of WikipediaHomographData, and score it on the eval split.

git clone https://github.com/google-research-datasets/WikipediaHomographData
python scripts/train_homographs.py WikipediaHomographData [--validate]
"""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from vocable.text.english.pronunciation import TOKEN, WEIGHTS, choose, homographs, inputs

WORD_SCALE, BIAS_SCALE, CUE_SCALE = 0.6, 1.5, 3.0
"""Of the inputs, against those that all words share. A smaller scale is a stronger L2 penalty."""
SMALLEST_WEIGHT = 0.03
OPENINGS = ("", "", "Please", "I", "You", "We", "Do you", "Can you", "Don't", "Now", "Then ,", "I will", "They never")


class Example(NamedTuple):
    word: str
    tokens: list[str]
    place: int
    reading: int
    """Its number among the word's readings. Two words have a third, which the classifier never gives."""


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_split(folder, split):
    readings = defaultdict(list)
    for row in rows(folder / "data" / "wordids.tsv"):
        readings[row["homograph"]].append(row["wordid"])
    examples = []
    for path in sorted((folder / "data" / split).glob("*.tsv")):
        for row in rows(path):
            word, sentence, start, end = row["homograph"], row["sentence"].encode(), int(row["start"]), int(row["end"])
            pieces = [
                piece.decode(errors="ignore") for piece in (sentence[:start], sentence[start:end], sentence[end:])
            ]
            before = TOKEN.findall(pieces[0])
            tokens = [*before, pieces[1] or word, *TOKEN.findall(pieces[2])]
            examples.append(Example(word, tokens, len(before), readings[word].index(row["wordid"])))
    return examples


def as_conversation(examples):
    """Wikipedia has no commands, questions or "I". Each infinitive becomes one, by a new start to its sentence.

    Some nouns lose what comes before them too, or else every first word would be a command.
    """
    rng = random.Random(0)
    for word, tokens, place, reading in examples:
        is_verb = homographs()[word].readings[reading].tags == "v"
        if is_verb and place and tokens[place - 1] in ("to", "can", "will", "would", "could"):
            opening = rng.choice(OPENINGS).split()
            verb = word if opening else word.capitalize()
            yield Example(word, [*opening, verb, *tokens[place + 1 :]], len(opening), reading)
        elif place and tokens[place - 1].lower() == "the" and tokens[place].islower() and rng.random() < 0.1:
            yield Example(word, [word.capitalize(), *tokens[place + 1 :]], 0, reading)


def scale(group, feature):
    if feature == "cues":
        return CUE_SCALE
    return 1.0 if len(group) == 1 else BIAS_SCALE if feature == "bias" else WORD_SCALE


def train(examples):
    examples = [example for example in examples if example.reading < 2]
    examples += list(as_conversation(examples))
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(
        {
            f"{group} {feature}": value * scale(group, feature)
            for group, feature, value in inputs(homographs()[word], tokens, place)
        }
        for word, tokens, place, _ in examples
    )
    model = LogisticRegression(C=1.5, fit_intercept=False, max_iter=500)
    model.fit(matrix, [example.reading for example in examples])
    groups = defaultdict(list)
    for name, coefficient in zip(vectorizer.feature_names_, model.coef_[0], strict=True):
        group, feature = name.split(" ")
        if abs(weight := coefficient * scale(group, feature)) >= SMALLEST_WEIGHT:
            groups[group].append(f"{feature} {weight:.2f}")
    WEIGHTS.write_text("".join(f"{group}\t{' '.join(cells)}\n" for group, cells in groups.items()), encoding="utf-8")


def accuracy(examples):
    right = 0
    for word, tokens, place, reading in examples:
        homograph = homographs()[word]
        right += homograph.readings.index(choose(homograph, tokens, place)) == reading
    return f"{right} of {len(examples)} right: {right / len(examples):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validate", action="store_true", help="hold out a fifth of the train split, for tuning")
    arguments = parser.parse_args()
    examples = read_split(arguments.folder, "train")
    if arguments.validate:
        train([example for number, example in enumerate(examples) if number % 5])
        print("validation:", accuracy(examples[::5]))
    else:
        train(examples)
        print("eval:", accuracy(read_split(arguments.folder, "eval")))


if __name__ == "__main__":
    main()
