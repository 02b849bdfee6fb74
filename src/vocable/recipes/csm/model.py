"""The CSM network, whose weights have csm-hf's names."""

import torch
from torch import nn

from vocable.nn.stack import build_stack
from vocable.recipes.csm.config import Architecture
from vocable.tts.code_embeddings import TEXT_STD, CodeEmbeddings
from vocable.tts.depth import DepthModel

_INIT_STD = 0.02


class CsmModel(DepthModel):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shapes = architecture
        width, vocabulary = shapes.backbone.width, shapes.audio_vocab_size
        self.backbone = build_stack(shapes.backbone, shapes.max_positions)
        self.decoder = build_stack(shapes.decoder, shapes.codebooks)
        self.text_embeddings = nn.Embedding(shapes.text_vocab_size, width)
        self.audio_embeddings = nn.Embedding(shapes.codebooks * vocabulary, width)
        self.projection = nn.Linear(width, shapes.decoder.width, bias=False)
        self.codebook0_head = nn.Linear(width, vocabulary, bias=False)
        self.audio_head = nn.Parameter(torch.empty(shapes.codebooks - 1, shapes.decoder.width, vocabulary))
        for layer in (self.text_embeddings, self.audio_embeddings, self.projection, self.codebook0_head):
            nn.init.normal_(layer.weight, std=_INIT_STD)
        nn.init.normal_(self.audio_head, std=_INIT_STD)

    @torch.no_grad()
    def init_from(self, codes: CodeEmbeddings) -> "CsmModel":
        """Each codebook's first id is the end."""
        shapes = self.architecture
        self.text_embeddings.weight.normal_(std=TEXT_STD)
        tables = self.audio_embeddings.weight.unflatten(0, (shapes.codebooks, -1))
        tables[0, 0].normal_(std=TEXT_STD)
        tables[:, 1:] += codes.inputs(shapes.backbone.width)
        self.codebook0_head.weight[1:] += codes.heads(shapes.backbone.width)[0]
        self.audio_head[:, :, 1:] += codes.heads(shapes.decoder.width)[1:].transpose(1, 2)
        return self

    def heads(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.codebook0_head.weight.T, self.audio_head

    def _table_rows(self, codes: torch.Tensor) -> torch.Tensor:
        return codes + torch.arange(codes.shape[-1], device=codes.device) * self.architecture.audio_vocab_size

    def embed(self, text: torch.Tensor, codes: torch.Tensor, is_audio: torch.Tensor) -> torch.Tensor:
        """A position is a text token or the sum of a frame's codes."""
        frames = self.sum_rows(self.audio_embeddings.weight, self._table_rows(codes))
        return torch.where(is_audio[..., None], frames, self.text_embeddings(text).float())

    def decoder_states(self, previous: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat([previous[:, None], self.audio_embeddings(self._table_rows(codes[:, :-1]))], 1)
        # Autocast would leave the whole residual stream in half precision.
        return self.run_decoder(self.projection(inputs).to(inputs.dtype))
