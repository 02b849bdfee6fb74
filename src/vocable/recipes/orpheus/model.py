"""A causal language model as the engine trains it. Shapes: R rows (one, when packed), S positions, N targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from vocable.engine.stage import Model
from vocable.errors import UserError
from vocable.nn.attention import register_attention
from vocable.nn.backbone import head_of, hidden_states, is_stateless, layers_of, projections_of
from vocable.nn.config import LoraConfig
from vocable.nn.guided_attention import Guide, guide_term
from vocable.nn.lora import add_lora
from vocable.nn.losses import Head, chunked_cross_entropy, score_chunk
from vocable.nn.packing import Packing


def adapt(lm: Any, config: LoraConfig) -> None:
    transposed = not any(isinstance(module, nn.Linear) for module in layers_of(lm)[0].modules())  # As in GPT-2.
    try:
        add_lora(lm, config, projections_of(lm), fan_in_fan_out=transposed)
    except ValueError as error:
        raise UserError(f"peft cannot adapt this model: {error}\nLeave lora.rank out to train all of it.") from error


class OrpheusModel(Model):
    """With LoRA, the rows after the text's are parameters of their own, so the rest needs no gradient or moments."""

    def __init__(self, lm: Any, text_tokens: int, packs: bool, lora: LoraConfig | None = None) -> None:
        super().__init__()
        self.lm, self.packs, self._text_tokens = lm, packs, text_tokens
        self._score: Any = score_chunk
        self.new_embeddings: nn.Parameter | None = None
        self.new_head: nn.Parameter | None = None
        if packs:
            lm.set_attn_implementation(register_attention())
        if lora is not None and lora.rank is not None:
            adapt(lm, lora)
            embeddings, head = lm.get_input_embeddings(), lm.get_output_embeddings()
            self.new_embeddings = nn.Parameter(embeddings.weight[text_tokens:].detach().clone())
            if head.weight is not embeddings.weight:
                self.new_head = nn.Parameter(head.weight[text_tokens:].detach().clone())
            embeddings.register_forward_hook(self._embed_new_tokens)

    def _embed_new_tokens(self, layer: nn.Module, inputs: tuple[torch.Tensor], old: torch.Tensor) -> torch.Tensor:
        assert self.new_embeddings is not None
        rows = inputs[0] - self._text_tokens
        new = functional.embedding(rows.clamp(min=0), self.new_embeddings) * getattr(layer, "embed_scale", 1.0)
        return torch.where(rows[..., None] >= 0, new, old)

    def embeddings(self) -> torch.Tensor:
        table = self.lm.get_input_embeddings().weight
        return table if self.new_embeddings is None else torch.cat([table[: self._text_tokens], self.new_embeddings])

    def head(self) -> Head:
        return replace(head_of(self.lm), last_rows=self.new_embeddings if self.new_head is None else self.new_head)

    @torch.no_grad()
    def store_new_rows(self) -> None:
        """Copy them over the rows of the model's own tables that they stand in for."""
        layers = (self.lm.get_input_embeddings(), self.lm.get_output_embeddings())
        for layer, rows in zip(layers, (self.new_embeddings, self.new_head), strict=True):
            if rows is not None:
                layer.weight[self._text_tokens :] = rows

    def blocks(self) -> Sequence[nn.Module]:
        return layers_of(self.lm)

    def is_thread_safe(self) -> bool:
        return self.lm.config.model_type in ("llama", "qwen2", "qwen3") and is_stateless(self)

    def compile_extras(self) -> None:
        self._score = torch.compile(score_chunk, dynamic=False)

    def forward(
        self,
        ids: torch.Tensor,  # [R, S]
        positions: torch.Tensor,  # [N]: into the flattened rows
        labels: torch.Tensor,  # [N]: the token after each position
        weights: torch.Tensor,  # [N]
        is_audio: torch.Tensor,  # [N]
        packing: Packing | None = None,
        guide: Guide | None = None,
    ) -> dict[str, torch.Tensor]:
        options = {} if packing is None else {"position_ids": packing.positions, "packing": packing, "guide": guide}
        hidden = hidden_states(self.lm, ids, **options).flatten(0, 1).index_select(0, positions)
        total, losses = chunked_cross_entropy(hidden, self.head(), labels, weights, score=self._score)
        return {"token_loss": total, "audio_loss": (losses * is_audio).sum(), **guide_term(guide)}
