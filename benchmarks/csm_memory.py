"""`csm-memory`: fine-tuning CSM-1B on packs of 2,048 positions with the settings in configs/, against the defaults."""

import tempfile
from dataclasses import replace

from benchmarks.csm_train import CSM_1B, random_stage
from benchmarks.timing import Comparison, rates
from benchmarks.training import our_epoch, workload_lengths
from vocable.nn.config import LoraConfig

PACK = 2048
SPARING = {"activation_checkpointing": True}
KINDS = {"lora": (LoraConfig(rank=16), SPARING), "full": (LoraConfig(), {**SPARING, "optimizer_state": "bf16"})}


def _compare(kind, device):
    lora, settings = KINDS[kind]
    lengths = workload_lengths(24, 600, PACK)
    lengths[:2] = PACK
    with tempfile.TemporaryDirectory() as folder:
        stage, _ = random_stage(folder, CSM_1B, lengths, lora=lora)

        def build(**more):
            # Gradients are accumulated, and nothing is compiled, which is when most is held.
            return lambda: our_epoch(stage, device, 2 * PACK, tokens_per_batch=PACK, compile=False, **more)

        measured = rates({"ours": build(**settings), "defaults": build()}, None, device, rounds=1)
    peaks = {name: replace(item, value=item.peak_bytes / 1e9) for name, item in measured.items()}
    ours = f"{kind}-defaults"
    return [
        Comparison({"ours": peaks["ours"], ours: peaks["defaults"]}, "GB"),
        Comparison({"ours": measured["ours"], ours: measured["defaults"]}, name="csm-memory-speed"),
    ]


def run(device):
    return [found for kind in KINDS for found in _compare(kind, device)] if device.type == "cuda" else []
