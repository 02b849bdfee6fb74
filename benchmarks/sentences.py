"""How well and how fast a voice that is trained on one corpus reads sentences that it never heard.

    python -m benchmarks.sentences CORPUS OUT [--split valid] [--every 3] [--snr 22] [--memos] [KEY=VALUE]...

CORPUS is a folder with train.jsonl, valid.jsonl and test.jsonl, such as a speaker of CMU ARCTIC. `vocable train` makes
the run OUT, unless it is there already, and is timed. Whisper base and Distill-MOS then judge the split's sentences
beside their recordings, and benchmarks/likeness.py compares the two. --piper takes the Python of an environment of
its own with piper-tts, which is under the GPL. Set OMP_NUM_THREADS=1 to time one thread.
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np
import soundfile
import soxr
import torch
from huggingface_hub import hf_hub_download
from scipy.signal import fftconvolve
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import vocable
from benchmarks import likeness
from vocable.metrics.mos import Naturalness

RATE = 16000
ROUNDS = 5
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WORDS = ["Yes.", "Cancel.", "Settings.", "Button.", "Seven.", "Help.", "Tomorrow.", "Heading.", "No.", "Link."]
HARMONICITY_CLIPS = 10
MEMO_PAUSE_SECONDS = 0.4
LONG_SENTENCE = (
    "When the last train had left the station and the lamps along the platform were put out, the old porter locked "
    "the heavy iron gate behind him and walked slowly home alone through the cold November rain."
)


def read_rows(manifest):
    rows = map(json.loads, manifest.read_text().splitlines())
    return [{**row, "audio": str((manifest.parent / row["audio"]).resolve())} for row in rows]


def in_noisy_room(clip, rate, snr):
    """The clip with a light echo, and equal parts of mains hum and hiss."""
    random, seconds = np.random.default_rng(len(clip)), np.arange(len(clip)) / rate
    tail = np.random.default_rng(0).normal(size=rate // 4) * 1e-3 ** np.linspace(0, 1, rate // 4)
    clip = clip + fftconvolve(clip, 0.15 * tail / np.linalg.norm(tail))[: len(clip)]
    hum = sum(np.sin(2 * np.pi * (60 * number * seconds + random.random())) / number for number in range(1, 6))
    noise = hum / hum.std() + random.normal(size=len(clip))
    return clip + noise * clip.std() / noise.std() * 10 ** (-snr / 20)


def write_memos(rows, snr, folder):
    """Two long recordings, with a breath's pause after each sentence, and the one script that they read."""
    folder.mkdir(exist_ok=True)
    for number, some in enumerate((rows[: len(rows) // 2], rows[len(rows) // 2 :]), 1):
        clips, rates = zip(*(soundfile.read(row["audio"]) for row in some), strict=True)
        memo = np.concatenate([np.pad(clip, (0, round(MEMO_PAUSE_SECONDS * rates[0]))) for clip in clips])
        soundfile.write(folder / f"memo-{number}.wav", in_noisy_room(memo, rates[0], snr) if snr else memo, rates[0])
    (folder / "script.txt").write_text("".join(row["text"] + "\n" for row in rows), encoding="utf-8")


def training_data(options):
    """The corpus's train list, or what the options make of it beside OUT."""
    manifest, folder = options.corpus / "train.jsonl", options.out.with_name(f"{options.out.name}-data")
    if options.every == 1 and not options.snr and not options.memos:
        return manifest
    rows = read_rows(manifest)
    rows = [rows[int(place)] for place in np.arange(0, len(rows), options.every)]
    if options.memos:
        write_memos(rows, options.snr, folder)
        return folder
    folder.mkdir(exist_ok=True)
    for row in rows if options.snr else ():
        clip, rate = soundfile.read(row["audio"])
        row["audio"] = f"{Path(row['audio']).stem}.wav"
        soundfile.write(folder / row["audio"], in_noisy_room(clip, rate, options.snr), rate, "FLOAT")
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "train.jsonl"


def train(recipe, data, out, settings):
    """From recordings to a model, in a process of its own."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "vocable", "train", recipe, "--data", data, "--out", out, *settings]
    subprocess.run(command, check=True, stdout=sys.stderr)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "minutes": (time.perf_counter() - began) / 60,
        "cpu_minutes": (used.ru_utime + used.ru_stime) / 60,
        "peak_gb": used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


class Judges:
    """The word error rate shares no code with Vocable's: both sides lose their case and punctuation, no more."""

    def __init__(self, language="en"):
        """With no `language` there is no word error rate."""
        self.language, name = (
            language,
            "openai/whisper-small" if language not in ("en", None) else "openai/whisper-base",
        )
        self.processor = WhisperProcessor.from_pretrained(name)
        self.whisper = WhisperForConditionalGeneration.from_pretrained(name).eval()
        self.naturalness = Naturalness(torch.device("cpu"))

    @torch.no_grad()
    def transcribe(self, clips):
        heard = []
        for start in range(0, len(clips), 10):
            features = self.processor(clips[start : start + 10], sampling_rate=RATE, return_tensors="pt").input_features
            ids = self.whisper.generate(features, language=self.language, task="transcribe", max_new_tokens=160)
            heard += self.processor.batch_decode(ids, skip_special_tokens=True)
        return heard

    def __call__(self, clips, texts):
        def plain(lines):
            return [" ".join(re.findall(r"[^\W_]+", line.lower().replace("'", ""))) for line in lines]

        wer = jiwer.wer(plain(texts), plain(self.transcribe(clips))) if self.language else None
        return {"wer": wer, "mos": self.naturalness.score(clips, RATE)}


class Piper:
    """A process that says the texts it is sent, on as many threads as torch has."""

    def __init__(self, python):
        model, _ = (hf_hub_download("rhasspy/piper-voices", PIPER_VOICE + end) for end in ("", ".json"))
        command = [python, Path(__file__).with_name("piper_worker.py"), model, str(torch.get_num_threads())]
        quiet = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=quiet)

    def speak(self, texts):
        """The clips, and the seconds that making them took."""
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"texts": texts, "folder": folder}), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
            clips = [np.load(f"{folder}/{number}.npy") for number in range(len(texts))]
        return [soxr.resample(clip, answer["rate"], RATE) for clip in clips], answer["seconds"]


def speak(model, texts, speaker):
    began = time.perf_counter()
    spoken = [model.generate(text, speaker=speaker, seed=seed) for seed, text in enumerate(texts)]
    seconds = time.perf_counter() - began
    return [soxr.resample(speech.audio, speech.sample_rate, RATE) for speech in spoken], seconds


def read_recordings(rows):
    recordings = (soundfile.read(row["audio"], dtype="float32") for row in rows)
    return [soxr.resample(clip, rate, RATE) for clip, rate in recordings]


def speeds(speakers, texts):
    """Seconds of sound for each of work, and milliseconds a text: the median of rounds in which they take turns."""
    found = {name: [] for name in speakers}
    for _ in range(ROUNDS):
        for name, say in speakers.items():
            clips, seconds = say(texts)
            found[name].append((sum(map(len, clips)) / RATE / seconds, 1000 * seconds / len(texts)))
    return {
        name: dict(zip(("times_real_time", "ms"), np.median(values, 0), strict=True)) for name, values in found.items()
    }


def first_sound(model, speaker):
    """The wait for a stream's first chunk that is not silent, against that for the whole sentence."""
    waits, wholes = [], []
    for _ in range(2 * ROUNDS):
        began = time.perf_counter()
        speech = model.generate(LONG_SENTENCE, speaker=speaker, seed=0)
        wholes.append(time.perf_counter() - began)
        audible, began = np.abs(speech.audio).max() / 20, time.perf_counter()
        with model.stream(LONG_SENTENCE, speaker=speaker, seed=0) as stream:
            next(chunk for chunk in stream if np.abs(chunk).max() > audible)
            waits.append(time.perf_counter() - began)
    wait, whole = statistics.median(waits), statistics.median(wholes)
    return {
        "sentence_seconds": speech.seconds,
        "first_ms": 1000 * wait,
        "whole_ms": 1000 * whole,
        "share": wait / whole,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", help="for `vocable train`")
    parser.add_argument("--recipe", default="aligned")
    parser.add_argument("--split", default="test", help="choose settings on valid, and report on test")
    parser.add_argument("--every", type=float, default=1, help="train on one record in this many")
    parser.add_argument("--snr", type=float, help="train on copies with echo, and hum and hiss this many dB down")
    parser.add_argument("--memos", action="store_true", help="train on two long recordings and their script")
    parser.add_argument("--language", default="en", help="for Whisper; `none` leaves the word error rate out")
    parser.add_argument("--piper", metavar="PYTHON", help="also judge Piper, and time both")
    parser.add_argument("--no-recordings", action="store_true", help="do not judge the recordings")
    options, result = parser.parse_intermixed_args(), {}
    if not (options.out / "model").is_dir():
        result["training"] = train(options.recipe, training_data(options), options.out, options.settings)
    rows, model = read_rows(options.corpus / f"{options.split}.jsonl"), vocable.load(options.out, device="cpu")
    texts, speaker, judge = (
        [row["text"] for row in rows],
        None if options.memos else rows[0].get("speaker"),
        Judges(None if options.language == "none" else options.language),
    )
    speakers = {"ours": lambda texts: speak(model, texts, speaker)}
    if options.piper:
        speakers["piper"] = Piper(options.piper).speak
        timed = {"words": WORDS, "sentences": texts[:10], "long_sentence": [LONG_SENTENCE]}
        result["speed"] = {name: speeds(speakers, some) for name, some in timed.items()}
        result["streaming"] = first_sound(model, speaker)
    takes, recordings = {name: say(texts)[0] for name, say in speakers.items()}, read_recordings(rows)
    references = read_recordings(read_rows(options.corpus / "valid.jsonl"))
    takes |= {} if options.no_recordings else {"recordings": recordings}
    result |= {name: judge(clips, texts) for name, clips in takes.items()}
    for name in takes.keys() - {"piper"}:
        result[name]["similarity"] = likeness.similarity(takes[name], references)
        result[name]["harmonics_to_noise"] = likeness.harmonics_to_noise(takes[name][:HARMONICITY_CLIPS])
        result[name]["pause_dbfs"] = likeness.pause_level(takes[name])
    result["ours"] |= likeness.melody(takes["ours"], recordings)
    print(json.dumps({"threads": torch.get_num_threads(), **result}, indent=1))


if __name__ == "__main__":
    main()
