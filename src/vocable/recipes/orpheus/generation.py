"""Decoding audio tokens. When it is constrained, each step scores only the ids that may come next."""

from collections.abc import Sequence

import numpy as np
import torch

from vocable.nn.backbone import Stepper
from vocable.nn.sampling import draw_uniforms, sample
from vocable.recipes.orpheus.config import OrpheusSpeakConfig
from vocable.recipes.orpheus.layout import Marker, Vocabulary
from vocable.recipes.orpheus.model import OrpheusModel
from vocable.recipes.speech.voice import END

INVALID_TOKEN = "invalid_token"
PARTIAL_FRAME = "partial_frame"


def read_frames(ids: np.ndarray, vocabulary: Vocabulary, limit: int) -> tuple[np.ndarray, str | None]:
    """The whole frames that `ids` open with, up to `limit`, and what stopped them if it was not that limit."""
    valid = vocabulary.valid_prefix(ids)
    frames, rest = divmod(valid, vocabulary.codebooks)
    codes = vocabulary.codes(ids[: min(frames, limit) * vocabulary.codebooks])
    if valid == len(ids) or valid > limit * vocabulary.codebooks:
        return codes, None
    if ids[valid] != vocabulary[Marker.END_OF_SPEECH]:
        return codes, INVALID_TOKEN
    return codes, PARTIAL_FRAME if rest else END


@torch.no_grad()
def generate_codes(
    model: OrpheusModel,
    vocabulary: Vocabulary,
    prompts: Sequence[Sequence[int]],
    limits: Sequence[int],
    seeds: Sequence[int],
    config: OrpheusSpeakConfig,
) -> list[tuple[np.ndarray, str | None]]:
    """`read_frames` of what follows each prompt. `limits` are in frames."""
    slots, end, head = vocabulary.codebooks, vocabulary[Marker.END_OF_SPEECH], model.head().joined()
    device, steps = head.weight.device, max(limits) * slots + 1  # The end comes after the last frame that is kept.
    if config.constrained:
        choices = [torch.tensor(vocabulary.slot(slot), device=device) for slot in range(slots)]
        choices[0] = torch.cat([choices[0], choices[0].new_tensor([end])])
        heads = [head.select(ids) for ids in choices]
    else:
        choices, heads = [torch.arange(len(head.weight), device=device)] * slots, [head] * slots
    seen = torch.zeros(len(prompts), len(head.weight), dtype=torch.bool, device=device)
    for row, prompt in zip(seen, prompts, strict=True):
        row[list(prompt)] = True

    step_model = Stepper(model.lm, model.packs, prompts, steps)
    uniforms = draw_uniforms(seeds, steps, 1, device)[..., 0]
    last_steps = torch.tensor(limits, device=device) * slots
    tokens = torch.zeros(len(prompts), steps, dtype=torch.int64, device=device)
    inputs, done = step_model.prompts, torch.zeros(len(prompts), dtype=torch.bool, device=device)
    for step in range(steps):
        slot, penalty = step % slots, config.repetition_penalty
        logits = heads[slot].logits(step_model(inputs))
        if penalty != 1:
            lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
            logits = torch.where(seen[:, choices[slot]], lowered, logits)
        if config.constrained and step == 0:
            logits[:, -1] = -torch.inf  # Speech has at least one frame.
        tokens[:, step] = chosen = choices[slot][sample(logits, uniforms[:, step], config)]
        inputs, allowed = chosen[:, None], vocabulary.slot(slot)
        seen.scatter_(1, inputs, True)
        done |= (chosen < allowed.start) | (chosen >= allowed.stop) | (step >= last_steps)
        if slot == 0 and done.all():  # The device is waited for once a frame.
            break
    rows = tokens[:, : step + 1].cpu().numpy()
    return [read_frames(row, vocabulary, limit) for row, limit in zip(rows, limits, strict=True)]
