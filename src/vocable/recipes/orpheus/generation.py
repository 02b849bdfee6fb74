"""Decoding audio tokens. When it is constrained, each step scores only the ids that may come next.

With a Llama or a Qwen3 on a GPU, a whole frame, sampling included, is one graph. Shapes: B rows, K codebooks.
"""

from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vocable.console import note_once, warn
from vocable.data.config import SpeechDataConfig
from vocable.data.records import speaker_name
from vocable.nn.backbone import context_length
from vocable.nn.decoding.fused import FusedStack, fuse, place, project
from vocable.nn.decoding.running_batch import FrameDecoder, FrameGenerator, Row
from vocable.nn.decoding.steppers import FusedStepper, ModelStepper, Stepper
from vocable.nn.precision import by_dtype
from vocable.ranks import Ranks
from vocable.recipes.orpheus.config import OrpheusSpeakConfig
from vocable.recipes.orpheus.layout import Marker, Vocabulary
from vocable.recipes.orpheus.model import OrpheusModel
from vocable.recipes.orpheus.pretokenized.reader import holds_tokens
from vocable.recipes.orpheus.pretokenized.rows import token_corpus
from vocable.recipes.orpheus.saved_model import ModelMetadata
from vocable.speaking.backend import END, ContextTurn, Prompt
from vocable.speech.codecs.base import Codec
from vocable.tts.frame_backend import FrameBackend, FrameLimit

INVALID_TOKEN = "invalid_token"
PARTIAL_FRAME = "partial_frame"
_FAULTS = {INVALID_TOKEN: "chose a token outside the next codebook", PARTIAL_FRAME: "ended in the middle of a frame"}

_Slot = tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]
"""The ids that one place in a frame may hold, and the head that scores them."""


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


class _FrameDecoder(FrameDecoder):
    def __init__(
        self,
        stepper: Stepper,
        slots: Sequence[_Slot],
        rows: int,
        ids: int,
        config: OrpheusSpeakConfig,
        cuda_graph: bool,
    ) -> None:
        super().__init__(rows, len(slots), config, device := slots[0][0].device, cuda_graph)
        self._stepper, self._slots, self._config = stepper, slots, config
        self._seen = torch.zeros(rows, ids, dtype=torch.bool, device=device)

    def start(self, inputs: Sequence[Sequence[int]], first: int) -> None:
        self._stepper.start(inputs, first)
        for row, prompt in zip(self._seen[first:], inputs, strict=False):
            row.zero_()[list(prompt)] = True

    def copy_row(self, row: int, source: Self, source_row: int) -> None:
        assert isinstance(self._stepper, FusedStepper) and isinstance(source._stepper, FusedStepper)
        self._stepper.copy_row(row, source._stepper, source_row)
        self._seen[row] = source._seen[source_row]

    def _frame(self, count: int) -> torch.Tensor:
        penalty, seen, tokens = self._config.repetition_penalty, self._seen[:count], []
        for slot, (choices, head) in enumerate(self._slots):
            logits = head(self._stepper.step(count)).float()
            if penalty != 1:
                lowered = torch.where(logits > 0, logits / penalty, logits * penalty)
                logits = torch.where(seen[:, choices], lowered, logits)
            if not slot and self._config.constrained:
                logits[:, -1:].add_(self.end_bias(count))
            tokens.append(choices[self.draw(logits, slot)])
            seen.scatter_(1, tokens[-1][:, None], True)
            self._stepper.feed(tokens[-1])
        return torch.stack(tokens, 1)


class CodeGenerator(FrameGenerator):
    """Made from a model's weights as they are now. A model that cannot be fused is moved to `device`."""

    @torch.no_grad()
    def __init__(
        self,
        model: OrpheusModel,
        vocabulary: Vocabulary,
        device: torch.device,
        dtype: torch.dtype,
        cuda_graph: bool | None = None,
    ) -> None:
        self._model, self._vocabulary, self._device, self._dtype = model, vocabulary, device, dtype
        self._fused, fits = None, FusedStack.fits(model.lm.config)
        self._cuda_graph = fits and (device.type == "cuda" if cuda_graph is None else cuda_graph)
        if fits:
            stack = fuse(model.lm.base_model, device, dtype, self._cuda_graph)
            self._fused = stack, place(model.embeddings(), device, dtype)
        else:
            self._model = by_dtype(model.to(device))(dtype)
            if device.type == "cuda":
                note_once(f"This {model.lm.config.model_type} model decodes without CUDA graphs, which is slower.")
        self._slots: dict[bool, list[_Slot]] = {}
        super().__init__(
            device, vocabulary.codebooks, vocabulary.codebooks, continuous_batching=self._fused is not None
        )

    def _make_slots(self, constrained: bool) -> list[_Slot]:
        vocabulary, whole = self._vocabulary, self._model.head().joined()

        def slot(ids: Sequence[int]) -> _Slot:
            head = whole.select(torch.tensor(ids)) if constrained else whole
            if self._fused is None:
                return torch.tensor(ids, device=self._device), head.logits
            weight = self._fused[0].linear(head.weight)
            return torch.tensor(ids, device=self._device), lambda hidden: project(hidden, weight)

        if not constrained:
            return [slot(range(len(whole.weight)))] * vocabulary.codebooks
        first = slot([*vocabulary.slot(0), vocabulary[Marker.END_OF_SPEECH]])
        return [first, *(slot(vocabulary.slot(codebook)) for codebook in range(1, vocabulary.codebooks))]

    def decoder(self, rows: int, capacity: int, config: OrpheusSpeakConfig) -> _FrameDecoder:
        if config.constrained not in self._slots:
            self._slots[config.constrained] = self._make_slots(config.constrained)
        stepper: Stepper = (
            FusedStepper(*self._fused, rows, capacity, self._cuda_graph)
            if self._fused
            else ModelStepper(self._model.lm, self._model.packs, capacity, self._dtype)
        )
        ids = len(self._model.head().weight)
        return _FrameDecoder(stepper, self._slots[config.constrained], rows, ids, config, self._cuda_graph)

    def prompt_length(self, model_input: Sequence[int]) -> int:
        return len(model_input)

    def outcome(self, ids: np.ndarray, row: Row) -> np.ndarray | str | None:
        codes, stop = read_frames(ids, self._vocabulary, row.limit - row.frames)
        if stop in _FAULTS:
            warn(f"After {row.frames} whole frame(s) the model {_FAULTS[stop]}. constrained=true prevents that.")
        return codes[0] if len(codes) else stop


class OrpheusBackend(FrameBackend):
    def __init__(self, model: OrpheusModel, description: ModelMetadata, codec: Codec, device: torch.device) -> None:
        super().__init__(codec, description.preprocessing, description.speakers, description.generate, device)
        self.model, self.description, self._positions = model, description, context_length(model.lm.config)

    def build_generator(self, dtype: torch.dtype) -> CodeGenerator:
        return CodeGenerator(self.model, self.description.vocabulary, self.device, dtype)

    def speaker(self, name: str | int | None, context: Sequence[ContextTurn] = ()) -> str | None:
        """The clips of a context are examples whose voice it copies, so their speaker may be new."""
        if not context:
            return super().speaker(name)
        return None if name is None else speaker_name(name)

    def has_voice(self, request: Prompt) -> bool:
        return request.speaker is not None or bool(request.context)

    def read_corpus(self, data: str, config: SpeechDataConfig, scratch: Path) -> Sized:
        if not holds_tokens(data):
            return self.encode_corpus(data, config, scratch)
        return token_corpus(data, scratch, self.description.layout, self._positions, config.skip_bad, Ranks())

    def model_input(self, prompt: Prompt, config: OrpheusSpeakConfig) -> tuple[list[int], FrameLimit]:
        layout = self.description.layout
        speaker = prompt.context[-1].speaker if prompt.speaker is None and prompt.context else prompt.speaker
        read = self.front_end.model_input
        line = layout.prompt(speaker, read(prompt.text, prompt.language))
        examples = [layout.turn(turn.speaker, read(turn.text), turn.codes).tolist() for turn in prompt.context]
        lengths, slots = list(map(len, examples)), layout.vocabulary.codebooks
        dropped, limit = self.fit_context(prompt, config, lengths, len(line), self._positions, slots)
        return [token for part in (*examples[dropped:], line) for token in part], limit
