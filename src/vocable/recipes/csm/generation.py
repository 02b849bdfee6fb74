"""From a request to CSM's prompt, and from that to frames of codes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from vocable.data.records import DEFAULT_SPEAKER
from vocable.nn.config import SamplingConfig
from vocable.nn.decoding.fused import place
from vocable.nn.decoding.running_batch import FrameGenerator, Row
from vocable.recipes.csm.config import CsmSpeakConfig
from vocable.recipes.csm.layout import with_speakers
from vocable.recipes.csm.model import CsmModel
from vocable.recipes.csm.saved_model import ModelMetadata
from vocable.speaking.backend import END, Prompt
from vocable.speech.codecs.base import Codec
from vocable.tts.depth import Positions, join
from vocable.tts.depth_decoding import DepthFrameDecoder, DepthWeights
from vocable.tts.frame_backend import FrameBackend, FrameLimit


class _Weights(DepthWeights):
    """Its heads hold only the ids that the codec can decode."""

    def __init__(
        self, model: CsmModel, ids: range, device: torch.device, dtype: torch.dtype, cuda_graph: bool | None
    ) -> None:
        super().__init__(model, device, dtype, cuda_graph)
        shapes = model.architecture
        self.code_offset = ids.start
        self._text = model.text_embeddings.weight
        self._audio = place(model.audio_embeddings.weight, device, dtype)
        self.tables = self._audio.split(shapes.audio_vocab_size)
        self._origins = torch.arange(shapes.codebooks, device=device) * shapes.audio_vocab_size
        self.heads = [self.backbone.linear(model.codebook0_head.weight[: ids.stop])]
        self.heads += [self.decoder.linear(head.T[ids.start : ids.stop]) for head in model.audio_head]

    def embed_frames(self, codes: torch.Tensor) -> torch.Tensor:
        return functional.embedding(codes + self._origins, self._audio).sum(-2, dtype=torch.float32)

    def embed(self, prompt: Positions) -> torch.Tensor:
        inputs = self._text[torch.from_numpy(prompt.text)].to(self.device, torch.float32)
        audio_positions = torch.from_numpy(np.flatnonzero(prompt.is_audio)).to(self.device)
        inputs[audio_positions] = self.embed_frames(torch.from_numpy(prompt.codes[prompt.is_audio]).to(self.device))
        return inputs


class _FrameDecoder(DepthFrameDecoder):
    def start(self, inputs: Sequence[Positions], first: int) -> None:
        self.prefill([self.weights.embed(prompt) for prompt in inputs], first)

    def first_code(self, logits: torch.Tensor) -> torch.Tensor:
        if self.weights.code_offset:
            logits[:, : self.weights.code_offset].add_(self.end_bias(len(logits)))
        return self.draw(logits, 0)

    def next_input(self, frame: torch.Tensor, embeddings: list[torch.Tensor]) -> torch.Tensor:
        return self.weights.embed_frames(frame)


class CodeGenerator(FrameGenerator):
    """Made from a model's weights as they are now, on any device."""

    @torch.no_grad()
    def __init__(
        self,
        model: CsmModel,
        codebook_size: int,
        code_offset: int,
        device: torch.device,
        dtype: torch.dtype,
        cuda_graph: bool | None = None,
    ) -> None:
        super().__init__(device, model.architecture.codebooks)
        self._weights = _Weights(model, range(code_offset, code_offset + codebook_size), device, dtype, cuda_graph)

    def decoder(self, rows: int, capacity: int, config: SamplingConfig) -> _FrameDecoder:
        return _FrameDecoder(self._weights, rows, capacity, config)

    def prompt_length(self, model_input: Positions) -> int:
        return len(model_input.text)

    def outcome(self, ids: np.ndarray, row: Row) -> np.ndarray | str:
        offset = self._weights.code_offset
        return END if (ids[0] == 0 if offset else not ids.any()) else ids - offset


class CsmBackend(FrameBackend):
    def __init__(self, model: CsmModel, description: ModelMetadata, codec: Codec, device: torch.device) -> None:
        speakers = sorted(description.layout.speakers) or None
        super().__init__(codec, description.preprocessing, speakers, description.generate, device)
        self.model, self.description = model, description

    def build_generator(self, dtype: torch.dtype) -> CodeGenerator:
        size, offset = self.codec.codebook_size, self.description.layout.code_offset
        return CodeGenerator(self.model, size, offset, self.device, dtype)

    def model_input(self, prompt: Prompt, config: CsmSpeakConfig) -> tuple[Positions, FrameLimit]:
        description, speaker = self.description, prompt.speaker or DEFAULT_SPEAKER
        context = list(prompt.context)
        use_reference = description.knows_context if config.reference is None else config.reference
        if use_reference and speaker in description.references and all(turn.speaker != speaker for turn in context):
            context.insert(0, description.references[speaker])
        speakers = with_speakers(description.layout.speakers, [speaker, *(turn.speaker for turn in context)])
        layout = replace(description.layout, speakers=speakers)
        read = self.front_end.model_input
        line = layout.turn(speaker, read(prompt.text, prompt.language))
        turns = [layout.turn(turn.speaker, read(turn.text) or None, turn.codes) for turn in context]
        lengths, positions = [len(turn.text) for turn in turns], description.architecture.max_positions
        dropped, limit = self.fit_context(prompt, config, lengths, len(line.text), positions)
        return join([*turns[dropped:], line]), limit
