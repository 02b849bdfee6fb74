"""VyvoTTS's mixing: does a language model that learns speech keep its text skills, if text is mixed in?"""

import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.bootstrap.data import write_rows
from vocable.files import write_text

SETTINGS = {
    "model.base": "HuggingFaceTB/SmolLM2-135M",
    "train.steps": 150,
    "train.tokens_per_step": 384,
    "train.lr": 3e-4,
    "train.keep": 1,
    "train.eval_every": 150,
}
"""Each run takes 5 to 10 minutes on one core."""
VALID_CLIPS = 4
"""Of each speaker. An evaluation of more would cost more than the training between two."""
JUDGED_PHRASES = 100
MOST_MIXED_PHRASES = 20_000


def write_sources(data, out):
    """Returns the validation speech, the settings that mix text in, and phrases of that kind which no run sees."""
    valid, text = out / "valid.jsonl", out / "text.txt"
    write_rows(valid, [row for speaker in data.speakers for row in data.held_out(speaker, "valid")[:VALID_CLIPS]])
    judged = min(JUDGED_PHRASES, len(data.unspoken) // 2)
    write_text(text, "\n\n".join(data.unspoken[judged:][:MOST_MIXED_PHRASES]))
    mix = {"data.mix.text.path": str(text), "data.mix.text.weight": 2, "data.mix.text.final_weight": 1}
    return valid, mix, data.unspoken[:judged]


@torch.no_grad()
def perplexities(model, base, texts):
    """For each kind in `texts`, by transformers alone. `among_text` leaves the speech tokens out of the softmax."""
    tokenizer, lm = (
        AutoTokenizer.from_pretrained(base),
        AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
    )
    result = {}
    for kind, lines in texts.items():
        losses = {kind: [], f"{kind}_among_text": []}
        for line in lines:
            ids = tokenizer(line, return_tensors="pt").input_ids
            logits = lm(ids).logits[0, :-1]
            for values, scored in zip(losses.values(), (logits, logits[:, : len(tokenizer)]), strict=True):
                values += torch.nn.functional.cross_entropy(scored, ids[0, 1:], reduction="none").tolist()
        result |= {name: math.exp(sum(values) / len(values)) for name, values in losses.items()}
    return result


def kept_share(before, without, mixed):
    """Of the rise in text loss that speech alone brings, the share that mixing prevents. None if there is no rise."""
    return math.log(without / mixed) / math.log(without / before) if without > before else None
