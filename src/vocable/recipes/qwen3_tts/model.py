"""The Qwen3-TTS network. W is the backbone's width."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional

from vocable.nn.stack import build_stack
from vocable.recipes.qwen3_tts.architecture import Architecture
from vocable.recipes.qwen3_tts.layout import NO_ID
from vocable.tts.depth import DepthModel

_INIT_STD = 0.02


class Qwen3TtsModel(DepthModel):
    def __init__(self, architecture: Architecture, voices: int) -> None:
        super().__init__()
        self.architecture = shapes = architecture
        width, depth_width, text_width = shapes.backbone.width, shapes.decoder.width, shapes.text_width
        self.backbone = build_stack(shapes.backbone, shapes.max_positions, "qwen3")
        self.decoder = build_stack(shapes.decoder, shapes.codebooks, "qwen3")
        self.decoder.overflows_fp16 = True  # In the released 0.6B model, an activation is twice fp16's maximum.
        self.text_projection = nn.Sequential(nn.Linear(text_width, text_width), nn.SiLU(), nn.Linear(text_width, width))
        self.projection = nn.Linear(width, depth_width) if width != depth_width else nn.Identity()

        def table(*shape: int, std: float = _INIT_STD) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).normal_(std=std))

        # The projection shrinks its input about five times.
        self.text_table = table(shapes.text_vocab_size, text_width, std=5 * _INIT_STD)
        self.first_table, self.first_head = table(shapes.vocab_size, width), table(shapes.vocab_size, width)
        self.depth_tables = table(shapes.codebooks - 1, shapes.codebook_size, width)
        self.depth_heads = table(shapes.codebooks - 1, shapes.codebook_size, depth_width)
        self.voices = table(voices, width, std=5 * _INIT_STD)  # To stand out from the text that is added to them.
        for name, bias in self.named_parameters():
            if name.endswith(".bias"):
                nn.init.zeros_(bias)

    def heads(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.first_head.T, self.depth_heads.mT

    def _depth_rows(self, codes: torch.Tensor) -> torch.Tensor:
        """Return the rows of codes from codebook 1 on, in all their tables joined."""
        return codes + torch.arange(codes.shape[-1], device=codes.device) * self.architecture.codebook_size

    def embed_text(self, text: torch.Tensor) -> torch.Tensor:
        return self.text_projection(functional.embedding(text, self.text_table)).float()

    def embed(
        self, text: torch.Tensor, codes: torch.Tensor, is_audio: torch.Tensor, speaker_embeddings: torch.Tensor
    ) -> torch.Tensor:
        """`speaker_embeddings` [N, W] are of voices that are not the model's. They are numbered after its own."""
        table = torch.cat([self.first_table.float(), self.voices.float(), speaker_embeddings])
        ids = codes[..., 0]
        first = functional.embedding(ids.clamp(min=0), table) * (ids != NO_ID)[..., None]
        rest = self.sum_rows(self.depth_tables.flatten(0, 1), self._depth_rows(codes[..., 1:]))
        return self.embed_text(text) + first + rest * is_audio[..., None]

    def decoder_states(self, previous: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        codes = codes.clamp(min=0)  # A batch's filler points at a position of text.
        first = functional.embedding(codes[:, :1], self.first_table)
        rest = functional.embedding(self._depth_rows(codes[:, 1:-1]), self.depth_tables.flatten(0, 1))
        # Autocast would leave the whole residual stream in half precision.
        inputs = self.projection(torch.cat([previous[:, None], first, rest], 1)).float()
        kind = codes.device.type
        with torch.autocast(kind, enabled=False) if torch.get_autocast_dtype(kind) == torch.float16 else nullcontext():
            return self.run_decoder(inputs)
