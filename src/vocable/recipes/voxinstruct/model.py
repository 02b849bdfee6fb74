"""The two networks. They share no weights; each reads the instruction with its own encoder, as a prefix.

Shapes: S positions in a pack, R instructions of up to L tokens, T scored positions, K codebooks.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from vocable.engine.stage import Model
from vocable.nn.guided_attention import Guide, guide_term
from vocable.nn.packing import Packing
from vocable.nn.stack import build_stack
from vocable.recipes.voxinstruct.config import Architecture
from vocable.recipes.voxinstruct.layout import HIDDEN, TEXT, Vocabulary
from vocable.recipes.voxinstruct.text_encoder import build_encoder
from vocable.tts.code_embeddings import TEXT_STD, CodeEmbeddings

_INIT_STD = 0.02


def _scores(logits: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    logits = logits.float()
    hits = logits.detach().topk(min(10, logits.shape[1])).indices == labels[:, None]
    return {
        "cross_entropy": functional.cross_entropy(logits, labels, reduction="sum"),
        "top1_accuracy": hits[:, 0].sum(),
        "top10_accuracy": hits.sum(),
    }


class InstructedModel(Model):
    def __init__(self, shapes: Architecture, tables: int, attention_dropout: float) -> None:
        super().__init__()
        self.shapes, self.vocabulary = shapes, Vocabulary.of(shapes)
        width = shapes.stack.width
        self.text_encoder = build_encoder(shapes.text_encoder)
        self.text_projection = nn.Linear(self.text_encoder.config.d_model, width)
        self.stack = build_stack(shapes.stack, shapes.max_text_tokens + shapes.max_positions)
        self.segments = nn.Embedding(3, width)
        self.tokens = nn.Embedding(tables * self.vocabulary.size, width, padding_idx=HIDDEN)
        for layer in (self.text_projection, self.segments, self.tokens):
            nn.init.normal_(layer.weight, std=_INIT_STD)
        nn.init.zeros_(self.text_projection.bias)
        nn.init.zeros_(self.tokens.weight[HIDDEN])
        for layer in self.stack.layers:
            layer.self_attn.attention_dropout = attention_dropout

    @torch.no_grad()
    def init_from(self, codes: CodeEmbeddings) -> None:
        ids, width = self.vocabulary, self.shapes.stack.width
        tables = self.tokens.weight.unflatten(0, (-1, ids.size))
        tables[0, HIDDEN + 1 :].normal_(std=TEXT_STD)
        tables[:, ids.first_code : ids.begin] = codes.inputs(width)[: len(tables)]
        self.text_projection.weight.normal_(std=TEXT_STD * self.text_projection.in_features**-0.5)
        self._init_heads(codes.heads(width))

    @abstractmethod
    def _init_heads(self, heads: torch.Tensor) -> None:
        """Add `heads` [K, codes, width] to those of the codebooks that the model predicts."""

    def blocks(self) -> Sequence[nn.Module]:
        """The text encoder's layers are left out: their shapes differ in every batch."""
        return list(self.stack.layers)

    def encode_text(self, text: torch.Tensor, text_mask: torch.Tensor, count: int) -> torch.Tensor:
        """[count, width]: the real tokens of `text` [R, L], in order. Counting them here would wait for the device."""
        attended = text_mask.clone()
        attended[:, 0] = True  # A pack with no instruction still runs the encoder, so that it has a gradient.
        states = self.text_encoder(input_ids=text, attention_mask=attended.long()).last_hidden_state
        real = text_mask.flatten().int().argsort(descending=True, stable=True)[:count]
        return self.text_projection(states.flatten(0, 1).index_select(0, real))

    def _with_text(
        self, embeddings: torch.Tensor, segments: torch.Tensor, text: torch.Tensor, text_positions: torch.Tensor
    ) -> torch.Tensor:
        return (embeddings + self.segments(segments)).index_add(0, text_positions, text.to(embeddings.dtype))

    def run(self, embeddings: torch.Tensor, positions: torch.Tensor, **attention: Any) -> torch.Tensor:
        return self.stack(inputs_embeds=embeddings, position_ids=positions, **attention).last_hidden_state


class ArModel(InstructedModel):
    """Predicts the language, the units and the first codebook, a token at a time."""

    def __init__(self, shapes: Architecture, attention_dropout: float = 0.0) -> None:
        super().__init__(shapes, 1, attention_dropout)
        self.head = nn.Linear(shapes.stack.width, self.vocabulary.size, bias=False)
        nn.init.normal_(self.head.weight, std=_INIT_STD)

    def _init_heads(self, heads: torch.Tensor) -> None:
        self.head.weight[self.vocabulary.first_code : self.vocabulary.begin] += heads[0]

    def embed(
        self, tokens: torch.Tensor, segments: torch.Tensor, text: torch.Tensor, text_positions: torch.Tensor
    ) -> torch.Tensor:
        """[S, width], given the encoded `text` and the position of each of its tokens."""
        return self._with_text(self.tokens(tokens[:, 0]), segments, text, text_positions)

    def logits(
        self,
        tokens: torch.Tensor,  # [S, 1]
        segments: torch.Tensor,  # [S]
        text: torch.Tensor,  # [R, L]
        text_mask: torch.Tensor,  # [R, L]
        text_positions: torch.Tensor,
        packing: Packing,
        scored: torch.Tensor,  # [T]: positions that predict the token after them
        guide: Guide | None = None,
    ) -> torch.Tensor:
        embeddings = self.embed(
            tokens, segments, self.encode_text(text, text_mask, len(text_positions)), text_positions
        )
        return self.head(self.run(embeddings[None], packing.positions, packing=packing, guide=guide)[0, scored])

    def forward(self, labels: torch.Tensor, **inputs: Any) -> dict[str, torch.Tensor]:
        return _scores(self.logits(**inputs), labels) | guide_term(inputs.get("guide"))


class NarModel(InstructedModel):
    """Predicts the hidden codes of one later codebook, all at once, seeing the whole sequence."""

    def __init__(self, shapes: Architecture, attention_dropout: float = 0.0) -> None:
        super().__init__(shapes, shapes.codebooks, attention_dropout)
        width, classes = shapes.stack.width, self.vocabulary.size - self.vocabulary.first_code
        self.targets = nn.Embedding(shapes.codebooks - 1, width)
        self.heads = nn.Parameter(torch.empty(shapes.codebooks - 1, classes, width))
        nn.init.normal_(self.targets.weight, std=_INIT_STD)
        nn.init.normal_(self.heads, std=_INIT_STD)

    def _init_heads(self, heads: torch.Tensor) -> None:
        self.heads[:, : heads.shape[1]] += heads[1:]
        self.targets.weight.normal_(std=TEXT_STD / 2)

    def states(
        self,
        tokens: torch.Tensor,  # [S, K]
        segments: torch.Tensor,  # [S]
        codebooks: torch.Tensor,  # [S]: the one to predict, from 1
        text: torch.Tensor,  # encoded
        text_positions: torch.Tensor,
        packing: Packing,
        guide: Guide | None = None,
    ) -> torch.Tensor:
        """[S, width]. Training and decoding both come through here, so attention is never causal."""
        offsets = torch.arange(tokens.shape[1], device=tokens.device) * self.vocabulary.size
        rows = torch.where(tokens == HIDDEN, HIDDEN, tokens + offsets)
        embeddings = self.tokens(rows).sum(1) + self.targets(codebooks - 1) * (segments != TEXT)[:, None]
        embeddings = self._with_text(embeddings, segments, text, text_positions)
        return self.run(embeddings[None], packing.positions, packing=packing, bidirectional=True, guide=guide)[0]

    def logits(
        self,
        text: torch.Tensor,
        text_mask: torch.Tensor,
        scored: torch.Tensor,  # [T], grouped by codebook
        scored_per_codebook: Sequence[int],
        **inputs: Any,
    ) -> torch.Tensor:
        states = self.states(text=self.encode_text(text, text_mask, len(inputs["text_positions"])), **inputs)[scored]
        parts = zip(states.split(list(scored_per_codebook)), self.heads.unbind(), strict=True)
        return torch.cat([part @ head.T for part, head in parts])

    def forward(self, labels: torch.Tensor, mask_ratios: torch.Tensor, **inputs: Any) -> dict[str, torch.Tensor]:
        scores = _scores(self.logits(**inputs), labels)
        return {**scores, "mask_ratio": mask_ratios.sum(), **guide_term(inputs.get("guide"))}


MODELS: dict[str, type[ArModel] | type[NarModel]] = {"ar": ArModel, "nar": NarModel}
