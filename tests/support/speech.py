"""Small fake speech, and a tiny Mimi."""

import json

import numpy as np
import soundfile
import torch

RATE = 8000
WORDS = {"up": (1.0, 1.6), "down": (1.6, 1.0), "level": (1.2, 1.2), "high and long": (2.0, 2.0)}
SPEAKERS = {"ann": 230.0, "bob": 120.0}
TINY_MIMI = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "upsample_groups": 32,
    "num_filters": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "codebook_dim": 16,
    "vector_quantization_hidden_dimension": 16,
    "num_quantizers": 4,
    "codebook_size": 64,
}


def tone(word, speaker, take=0, rate=RATE):
    """A buzz whose pitch is the speaker's and whose glide and length are the word's."""
    samples = int(rate * (0.2 + 0.02 * len(word)))
    phase = 2 * np.pi * np.cumsum(SPEAKERS[speaker] * np.linspace(*WORDS[word], samples)) / rate
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 6)) * np.hanning(samples) ** 0.25
    return (0.2 * buzz + np.random.default_rng(take).normal(0, 1e-3, samples)).astype(np.float32)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    """With audio paths made absolute, so that the rows can be written elsewhere."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    return [{**row, "audio": str(path.parent / row["audio"])} for row in rows]


def write_tones(folder, takes=3):
    rows = []
    for take in range(takes):
        for speaker in SPEAKERS:
            for word in WORDS:
                name = f"{speaker}-{word.replace(' ', '-')}-{take}.wav"
                soundfile.write(folder / name, tone(word, speaker, take), RATE)
                rows.append({"audio": name, "text": word, "speaker": speaker})
    return write_jsonl(folder / "train.jsonl", rows)


def randomize_codebooks(mimi):
    """They start at zero, where every code is 0."""
    for name, buffer in mimi.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.05)


def tiny_mimi():
    from transformers import MimiConfig, MimiModel

    torch.manual_seed(0)
    mimi = MimiModel(MimiConfig(**TINY_MIMI)).eval()
    randomize_codebooks(mimi)
    return mimi
