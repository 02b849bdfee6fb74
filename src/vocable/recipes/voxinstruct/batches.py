"""From utterances to packed batches: dropping conditions, choosing masks, and placing the text prefix."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from vocable.engine.stage import Batch
from vocable.nn.packing import Packing
from vocable.recipes.voxinstruct.config import Architecture, DropConfig, MaskConfig
from vocable.recipes.voxinstruct.layout import ACOUSTIC, HIDDEN, SEMANTIC, TEXT, Layout, quoted
from vocable.recipes.voxinstruct.utterances import Utterance
from vocable.tts.token_alignment import Span

NO_DROPS = DropConfig(**dict.fromkeys(DropConfig.model_fields, 0.0))
ACCURACIES = ("top1_accuracy", "top10_accuracy")


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Row:
    """What a model sees of one utterance, and what it is scored on."""

    text: Sequence[int]
    """Empty when the instruction is dropped, so that not even its length is given away."""
    tokens: np.ndarray  # [positions, codebooks]
    first_frame: int
    scored: np.ndarray = field(default_factory=_nothing)
    labels: np.ndarray = field(default_factory=_nothing)
    codebook: int = 1
    made_from: tuple[Utterance, str] | None = None
    """In training, the utterance and the instruction that was drawn for it."""

    def spans(self, layout: Layout) -> Iterator[Span]:
        """Its words go with the units or, if the model has none, with the first codebook."""
        assert self.made_from is not None
        item, instruction = self.made_from
        ids, words = layout.vocabulary, layout.words(instruction)
        first, end = (2, item.first_frame - 1) if layout.shapes.units else (item.first_frame, len(item.tokens) - 1)
        codes = item.tokens[first:end, :1] - (ids.first_unit if layout.shapes.units else ids.first_code)
        if words and len(codes):
            prefix = layout.shapes.text_slots or len(self.text)
            yield Span(self.text[words.start : words.stop], codes, words.start, range(prefix + first - 1, prefix + end))


def _text(
    item: Utterance, layout: Layout, drop_description: float, drop_text: float, random: np.random.Generator
) -> tuple[str, list[int]]:
    """An instruction and its tokens."""
    choices = quoted(item.transcript) if random.random() < drop_description else item.instructions
    instruction = choices[int(random.integers(len(choices)))]
    return ("", []) if random.random() < drop_text else (instruction, layout.text_tokens([instruction])[0])


def ar_row(item: Utterance, layout: Layout, drop: DropConfig, random: np.random.Generator) -> Row:
    """Every token after the first is a target, whether or not its input is blanked."""
    instruction, text = _text(item, layout, drop.description, drop.ar_text, random)
    tokens = item.tokens[:-1, :1].copy()
    if random.random() < drop.units and layout.shapes.units:
        tokens[: item.first_frame] = HIDDEN
    return Row(
        text, tokens, item.first_frame, np.arange(len(tokens)), item.tokens[1:, 0], made_from=(item, instruction)
    )


def nar_row(item: Utterance, layout: Layout, drop: DropConfig, mask: MaskConfig, random: np.random.Generator) -> Row:
    """A prompt of whole frames; after it, the codebooks below the target, and the target's unscored codes."""
    instruction, text = _text(item, layout, drop.description, drop.nar_text, random)
    codebook = int(random.integers(1, layout.shapes.codebooks))
    prompt = int(random.random() * (len(item.tokens) - item.first_frame))
    start = item.first_frame + (0 if random.random() < drop.prompt else prompt)
    count = len(item.tokens) - start
    share = math.cos(math.pi / 2 * random.random()) if mask.schedule == "cosine" else 1.0
    scored = start + np.sort(random.permutation(count)[: max(1, int(count * share))])
    tokens = item.tokens.copy()
    tokens[start:, codebook + mask.show_unscored :] = HIDDEN
    tokens[scored, codebook] = HIDDEN
    labels = item.tokens[scored, codebook] - layout.vocabulary.first_code
    return Row(text, tokens, item.first_frame, scored, labels, codebook, (item, instruction))


def arrange(rows: Sequence[Row], shapes: Architecture, size: int | None = None) -> tuple[dict[str, Any], np.ndarray]:
    """The inputs that both models take, as one padding-free pack, and where each row's tokens start in it."""
    prefixes = np.array([shapes.text_slots or len(row.text) for row in rows])
    lengths = prefixes + [len(row.tokens) for row in rows]
    packing = Packing.of(lengths.tolist(), size, shapes.max_text_tokens + shapes.max_positions)
    origins = np.cumsum(lengths) - lengths
    tokens = np.full((packing.size, rows[0].tokens.shape[1]), HIDDEN)
    segments = np.full(packing.size, TEXT)
    for row, start in zip(rows, origins + prefixes, strict=True):
        tokens[start : start + len(row.tokens)] = row.tokens
        segments[start : start + len(row.tokens)] = np.where(
            np.arange(len(row.tokens)) < row.first_frame, SEMANTIC, ACOUSTIC
        )
    texts = [row.text for row in rows if row.text] or [[]]
    text_mask = np.arange(max(1, *map(len, texts))) < np.array([len(ids) for ids in texts])[:, None]
    text = np.zeros(text_mask.shape, np.int64)
    text[text_mask] = np.concatenate(texts)
    places = np.concatenate([origin + np.arange(len(row.text)) for row, origin in zip(rows, origins, strict=True)])
    arrays = {"tokens": tokens, "segments": segments, "text": text, "text_mask": text_mask, "text_positions": places}
    return {**{name: torch.from_numpy(array) for name, array in arrays.items()}, "packing": packing}, origins + prefixes


def scored_batch(rows: Sequence[Row], shapes: Architecture, size: int | None = None) -> Batch:
    inputs, starts = arrange(rows, shapes, size)
    scored = np.concatenate([start + row.scored for row, start in zip(rows, starts, strict=True)])
    labels = np.concatenate([row.labels for row in rows])
    inputs |= {"scored": torch.from_numpy(scored), "labels": torch.from_numpy(labels)}
    return Batch(inputs, dict.fromkeys(("cross_entropy", *ACCURACIES), len(labels)))


def nar_batch(rows: Sequence[Row], shapes: Architecture, size: int | None = None) -> Batch:
    rows = sorted(rows, key=lambda row: row.codebook)  # Each head then reads one run of states.
    batch = scored_batch(rows, shapes, size)
    lengths = batch.inputs["packing"].lengths
    codebooks = [row.codebook for row in rows]
    counts = np.bincount(codebooks, [len(row.scored) for row in rows], shapes.codebooks)
    inputs = {
        "codebooks": torch.from_numpy(np.repeat(codebooks + [1] * (len(lengths) - len(rows)), lengths)),
        "scored_per_codebook": counts[1:].astype(int).tolist(),
        "mask_ratios": torch.tensor([len(row.scored) / (len(row.tokens) - row.first_frame) for row in rows]),
    }
    return Batch(batch.inputs | inputs, {**batch.counts, "mask_ratio": len(rows)})
