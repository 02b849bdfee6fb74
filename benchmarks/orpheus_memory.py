"""`orpheus-memory`: Qwen3-0.6B with SNAC's ids under each of its files in configs/. On a GPU only."""

from benchmarks.memory import peaks
from benchmarks.orpheus_train import WORKLOADS, random_stage


def run(device):
    load = WORKLOADS["cuda"]
    return peaks("orpheus", lambda folder, lengths, lora: random_stage(folder, load, lengths, lora=lora)[0], device)
