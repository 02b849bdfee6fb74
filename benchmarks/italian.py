"""Make a corpus in a language that the base never met, for benchmarks/sentences.py.

    python -m benchmarks.italian ROOT OUT

ROOT is where Debian's asterisk-core-sounds-it and asterisk-core-sounds-it-g722 are unpacked: / once they are installed.
30 longer prompts are the test list, 15 more the validation list, and five minutes of the others the train list.
"""

import argparse
import gzip
import json
import random
import re
from pathlib import Path

import av
import numpy as np
import soundfile

RATE = 16000
TEXTS = "usr/share/doc/asterisk-core-sounds-it/core-sounds-it.txt.gz"
SOUNDS = "usr/share/asterisk/sounds/it_IT_m_Carlo"
TEST_PROMPTS, VALID_PROMPTS, TRAIN_SECONDS = 30, 15, 300
LONGER_WORDS, MOST_SECONDS = 8, 15


def prompts(root, out):
    """Yield a row for each distinct text. Some describe a tone in brackets, and some have lost their accents."""
    lines = gzip.decompress((root / TEXTS).read_bytes()).decode("utf-8-sig")
    names = {text.strip(): name for name, text in re.findall(r"^([\w/-]+): (.+)$", lines, re.MULTILINE)}
    for text, name in names.items():
        source = root / SOUNDS / f"{name}.g722"
        if not source.is_file() or re.search(r"[\[(<*#\ufffd]|\?.|beep", text):
            continue
        with av.open(str(source), format="g722") as sound:
            samples = np.concatenate([frame.to_ndarray()[0] for frame in sound.decode()])
        if len(samples) <= MOST_SECONDS * RATE:
            audio = f"{name.replace('/', '-')}.wav"
            soundfile.write(out / audio, samples, RATE)
            yield {"audio": audio, "text": text, "language": "it"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = list(prompts(options.root, options.out))
    random.Random(0).shuffle(rows)
    longer = [row for row in rows if len(row["text"].split()) >= LONGER_WORDS and not re.search(r"\d", row["text"])]
    lists = {"test": longer[:TEST_PROMPTS], "valid": longer[TEST_PROMPTS:][:VALID_PROMPTS]}
    others = [row for row in rows if row not in lists["test"] + lists["valid"]]
    ends = np.cumsum([soundfile.info(options.out / row["audio"]).duration for row in others])
    lists["train"] = others[: np.searchsorted(ends, TRAIN_SECONDS)]
    for name, chosen in lists.items():
        (options.out / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))


if __name__ == "__main__":
    main()
