"""`orpheus-train`: our engine against transformers' `Qwen3ForCausalLM`, with the loss on every token."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen3Config, Qwen3ForCausalLM

from benchmarks.timing import baseline_batches, baseline_epoch, our_epoch, rates, workload_lengths
from vocable.data.config import DataConfig
from vocable.data.token_corpus import TokenRecord, prepare_tokens
from vocable.nn.stack import StackConfig, llama_fields
from vocable.recipes.orpheus.config import LossConfig
from vocable.recipes.orpheus.folder import Description
from vocable.recipes.orpheus.layout import Marker, Vocabulary
from vocable.recipes.orpheus.stage import OrpheusStage
from vocable.recipes.orpheus.text import TextTokenizer

QWEN3_600M = StackConfig(layers=28, width=1024, heads=16, kv_heads=8, ffn=3072, head_width=128)
SMALL = StackConfig(layers=4, width=256, heads=4, kv_heads=2, ffn=768)
WORKLOADS = {
    "cuda": SimpleNamespace(
        stack=QWEN3_600M, ids=Vocabulary(151669, 7, 4096), rows=256, median=600, longest=2048, tokens_per_step=16384
    ),
    # As in the large one, the head holds most of the activations.
    "cpu": SimpleNamespace(
        stack=SMALL, ids=Vocabulary(4096, 7, 512), rows=64, median=150, longest=512, tokens_per_step=2048
    ),
}


def padded_batch(rows, pad, device):
    ids = pad_sequence([torch.from_numpy(row) for row in rows], True, -100).to(device)
    return {"input_ids": ids.where(ids >= 0, pad), "attention_mask": (ids >= 0).long(), "labels": ids}


def run(device):
    load, random = WORKLOADS[device.type], np.random.default_rng(0)
    lengths = workload_lengths(load.rows, load.median, load.longest)
    rows = [random.integers(load.ids.audio.start, load.ids.audio.stop, length) for length in lengths]
    shapes = {**llama_fields(load.stack, load.longest), "vocab_size": load.ids.size, "tie_word_embeddings": True}
    with tempfile.TemporaryDirectory() as folder:
        corpus = prepare_tokens((TokenRecord("random", row) for row in rows), Path(folder), {}, False)
        description = Description(TextTokenizer.of_bytes(), load.ids, loss=LossConfig(prompt=True))
        stage = OrpheusStage(description, None, Qwen3Config(**shapes), True, {"main": corpus}, None, DataConfig())

        def baseline(grouped):
            pad = load.ids[Marker.PAD_TOKEN]
            batches = [
                padded_batch([rows[n] for n in part], pad, device) for part in baseline_batches(lengths, grouped)
            ]
            with device:
                model = Qwen3ForCausalLM(Qwen3Config(**shapes, use_cache=False)).train()
            return baseline_epoch(model, batches, lambda model, batch: model(**batch).loss, device)

        builders = {
            "ours": lambda: our_epoch(stage, device, load.tokens_per_step),
            "padded": lambda: baseline(False),
            "grouped": lambda: baseline(True),
        }
        return rates(builders, int(lengths.sum()), device)
