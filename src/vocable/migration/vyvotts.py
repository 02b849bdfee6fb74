"""The YAML files of VyvoTTS and Orpheus, for pretraining and fine-tuning."""

import math
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from vocable.migration.trainer_arguments import DEFAULTS, translate_arguments
from vocable.migration.translation import Translation

MARKS = ("tts_dataset", "text_qa_dataset", "model_name", "number_processes")


def _text_weight(old: Translation, key: str) -> float:
    text, _, speech = old.get(key).partition(":")
    try:
        weight = float(text) / float(speech or 1)
    except (ValueError, ZeroDivisionError):
        weight = -1
    if not 0 <= weight < math.inf:
        raise old.refusal(key, "write text:speech, such as 2:1, with speech above 0.")
    return weight


def _mix(old: Translation) -> None:
    """VyvoTTS's `2:1` falls to 1:1 over the run. Orpheus's plain number stays."""
    if not old.get("text_qa_dataset") and not old.overridden("data.mix.text.path"):
        old.ignore("there is no text_QA_dataset to mix in", "ratio", "final_ratio")
        return
    first = _text_weight(old, "ratio") if old.has("ratio") else 2.0
    falls = ":" in old.get("ratio", str, "2:1")
    last = _text_weight(old, "final_ratio") if old.has("final_ratio") else min(first, 1.0) if falls else first
    if not first and not last:
        old.ignore("the ratio gives text no steps", "text_qa_dataset")
        return
    old.copy({"text_qa_dataset": ("data.mix.text.path", str)})
    old.set("data.mix.text.weight", first, "ratio")
    old.set("data.mix.text.final_weight", last, "ratio", "final_ratio")


def translate(old: Translation) -> None:
    old.assume(DEFAULTS)
    old.assume({"train": {"lr": 5e-5, "epochs": 1}, "loss.prompt": True, "data.valid_fraction": 0})
    if old.has("text_qa_dataset") or old.has("ratio"):  # Pretraining.
        old.assume({"train.schedule": "cosine", **({"train.parallel": "fsdp"} if old.ranks > 1 else {})})
    old.copy(
        {
            "tts_dataset": ("data.train", str),
            "model_name": ("model.base", str),
            "epochs": ("train.epochs", PositiveFloat),
        }
    )
    old.place("save_folder")
    old.copy({"codec_type": ("codec", str)})
    if str(old.value("codec")).lower() == "snac":
        old.ignore("SNAC's codebooks are fixed", "num_codebooks")
    else:
        old.copy({"num_codebooks": ("codebooks", PositiveInt)})
    _mix(old)
    translate_arguments(old, "batch_size", batch=16, accumulation=1)
    tokenizer, base = old.get("tokenizer_name", str, old.get("model_name")), old.value("model.base")
    lacks_one = old.value("train.skip_steps") and not Path(base, "tokenizer.json").is_file()
    if tokenizer != old.get("model_name") or (tokenizer and lacks_one):
        old.set("model.tokenizer", tokenizer, "tokenizer_name", "model_name")
    if (processes := old.get("number_processes", PositiveInt, old.ranks)) != old.ranks:
        rows = old.get("batch_size", int, 16) * old.get("gradient_accumulation_steps", int, 1) * processes
        advice = f"For its batch, give --nproc {processes} or train.rows_per_step={rows}"
        old.ignore(f"the real number of processes counts, and that is {old.ranks}. {advice}", "number_processes")
    old.ignore("the pad id follows from the tokenizer, and the data is checked against that", "pad_token")
