"""Does voxinstruct follow a description of a voice, and what does guidance add?

    python -m benchmarks.descriptions DIGITS OUT [--minutes 8] [--seed N]

DIGITS is a folder with train.jsonl and valid.jsonl of the Free Spoken Digit Dataset. Each take is made slow or fast,
and quiet or loud, and is described by that and by its speaker's accent; no instruction names a speaker. A tiny model
is trained on these in OUT (once), then asked for every combination at several guidance scales.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import soundfile

import vocable
from benchmarks.digits import RATE, WORDS, Classifier, read_takes

ACCENTS = {
    "george": "Greek",
    "jackson": "American",
    "lucas": "German",
    "nicolas": "Belgian",
    "theo": "American",
    "yweweler": "German",
}
LENGTH_FACTORS = {"slow": 1.4, "fast": 1 / 1.4}
DECIBELS = {"quiet": -34.0, "loud": -22.0}
WORDINGS = ['a {level}, {pace} {accent} voice: "{word}"', '"{word}", {pace} and {level}, {accent} accent']
SCALES = [0.0, 1.0, 2.0, 3.0]
"""0 leaves the instruction out altogether, and 1 is the model with no guidance."""


def sounding(waveform):
    """The span that is within 30 dB of the loudest 10 ms."""
    hop = RATE // 100
    power = np.square(np.pad(waveform, (0, -len(waveform) % hop))).reshape(-1, hop).mean(1)
    loud = np.flatnonzero(power >= power.max() / 1000)
    return waveform[loud[0] * hop : (loud[-1] + 1) * hop]


def decibels(waveform):
    return 10 * np.log10(np.square(sounding(waveform)).mean() + 1e-12)


def stretch(waveform, factor, size=256, reach=64):
    """`factor` times as long at the same pitch: overlap-add of the pieces that best continue one another (WSOLA)."""
    hop, length = size // 2, round(len(waveform) * factor)
    source = np.pad(waveform, (hop + reach, 4 * size))
    output, window, start = np.zeros(length + 2 * size, np.float32), np.hanning(size + 1)[:-1], reach - hop
    for place in range(0, length + hop, hop):
        earliest = round(place / factor)
        continuation = source[max(start + hop, 0) :][:size]
        start = earliest + np.correlate(source[earliest : earliest + size + 2 * reach], continuation).argmax()
        output[place : place + size] += window * source[start : start + size]
    return output[hop : hop + length]


def vary(takes):
    """(waveform, word, speaker, pace, level), with the four styles in turn."""
    styles = itertools.cycle(itertools.product(LENGTH_FACTORS, DECIBELS))
    for (waveform, word, speaker), (pace, level) in zip(takes, styles, strict=False):
        varied = stretch(sounding(waveform), LENGTH_FACTORS[pace])
        yield np.clip(varied * 10 ** ((DECIBELS[level] - decibels(varied)) / 20), -1, 1), word, speaker, pace, level


def write_manifest(folder, takes):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "train.jsonl").open("w") as manifest:
        for number, (waveform, word, speaker, pace, level) in enumerate(takes):
            soundfile.write(folder / f"{number}.flac", waveform, RATE)
            facts = {"word": word, "accent": ACCENTS[speaker], "pace": pace, "level": level}
            instructions = [wording.format(**facts) for wording in WORDINGS]
            print(json.dumps({"audio": f"{number}.flac", "text": word, "instruction": instructions}), file=manifest)
    return folder / "train.jsonl"


class Judge:
    """Word and accent by the classifier of real takes; pace and loudness by the midpoints between the two styles."""

    def __init__(self, takes):
        self.classifier = Classifier([take[:3] for take in takes])
        lengths = {}
        for waveform, word, speaker, _, _ in takes:
            lengths.setdefault((word, speaker), []).append(np.log(len(sounding(waveform))))
        self.usual_length = {key: np.exp(np.mean(values)) for key, values in lengths.items()}

    def hear(self, waveform):
        word, speaker = self.classifier.hear(waveform)
        pace = "slow" if len(sounding(waveform)) > self.usual_length[word, speaker] else "fast"
        level = "loud" if decibels(waveform) > np.mean(list(DECIBELS.values())) else "quiet"
        return word, ACCENTS[speaker], pace, level

    def score(self, waveforms, wanted):
        right = np.array([self.hear(waveform) for waveform in waveforms]) == np.array(wanted)
        shares = dict(zip(("word", "accent", "pace", "loudness"), right.mean(0), strict=True))
        return {name: round(float(share), 3) for name, share in {**shares, "all": right.all(1).mean()}.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=8.0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    takes = list(vary(read_takes(arguments.digits / "train.jsonl")))
    settings = {"preset": "tiny", "train.minutes": arguments.minutes, "data.normalize_loudness": False}
    run = arguments.out / "run"
    trained = vocable.train(
        "voxinstruct", data=write_manifest(arguments.out / "data", takes), out=run, settings=settings
    )

    judge, real = Judge(takes), list(vary(read_takes(arguments.digits / "valid.jsonl")))
    facts = [(word, ACCENTS[speaker], pace, level) for _, word, speaker, pace, level in real]
    result = {
        "steps": {name: stage["steps"] for name, stage in trained["stages"].items()},
        "real_validation_takes": judge.score([take[0] for take in real], facts),
    }
    wanted = list(itertools.product(WORDS, sorted(set(ACCENTS.values())), LENGTH_FACTORS, DECIBELS))
    with (arguments.out / "requests.txt").open("w") as requests:
        for number, (word, accent, pace, level) in enumerate(wanted):
            wording = WORDINGS[number // 16 % 2]
            print(f"{number}|en|{wording.format(word=word, accent=accent, pace=pace, level=level)}|", file=requests)
    model = vocable.load(run)
    for scale in SCALES:
        options = {"seed": arguments.seed * 1000, "text_on_codes": scale, "max_seconds": 3}
        spoken = list(model.generate(requests=arguments.out / "requests.txt", **options).by_name.values())
        stop_rate = round(sum(speech.stop_reason == "end" for speech in spoken) / len(spoken), 3)
        result[f"text_on_codes={scale:g}"] = judge.score([speech.audio for speech in spoken], wanted)
        result[f"text_on_codes={scale:g}"]["stop_rate"] = stop_rate
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
