"""The codec of Qwen3-TTS: 24 kHz, 12.5 frames a second, 16 codebooks of 2048. Its encoder has Mimi's design."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt, ValidationError

from vocable import hub
from vocable.errors import UserError
from vocable.files import read_json
from vocable.nn.threads import workers
from vocable.nn.weights import read_tensors
from vocable.speech.codecs.base import CodecStream
from vocable.speech.codecs.mimi.checkpoint import Architecture as EncoderConfig
from vocable.speech.codecs.mimi.network import Encoder, full_precision
from vocable.speech.codecs.mimi.quantizer import Codebooks
from vocable.speech.codecs.mimi.seanet import State
from vocable.speech.codecs.pretrained import PretrainedCodec
from vocable.speech.codecs.qwen3.decoder import Decoder, DecoderConfig

SUBFOLDER = "speech_tokenizer"
"""Where a published model keeps it."""
_SPAN_FRAMES = 25
"""The most that is decoded at once. A frame's widest activations take 0.7 MB."""
_NO_WINDOW = 2**31
"""The makers' encoder attends to all of a clip, whatever window its config states."""


class _Config(BaseModel):
    model_type: Literal["qwen3_tts_tokenizer_12hz"]
    encoder_config: EncoderConfig
    decoder_config: DecoderConfig
    encoder_valid_num_quantizers: PositiveInt = 16
    input_sample_rate: Literal[24000] = 24000
    output_sample_rate: Literal[24000] = 24000


class Qwen3Codec(PretrainedCodec):
    name = "qwen3"
    default_source = "Qwen/Qwen3-TTS-12Hz-0.6B-Base"
    files = ("config.json", "*.safetensors", "preprocessor_config.json")
    _state: State = {}

    @classmethod
    def fetch(cls, source: str, revision: str | None, hint: str) -> tuple[Path, str | None]:
        """`source` is the codec, or a model that holds it."""
        root = hub.fetch(source, ["*.json"], revision=revision, hint=hint)
        inner = f"{SUBFOLDER}/" * (root / SUBFOLDER).is_dir()
        commit = hub.revision_of(root)
        hub.fetch(source, [inner + pattern for pattern in cls.files], revision=commit, hint=hint)
        return root / inner, commit

    def load_model(self, folder: Path) -> int:
        try:
            self._config = config = _Config.model_validate(read_json(folder / "config.json"))
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(
                f"{folder} is not a 12 Hz Qwen3-TTS codec that Vocable can run. {'.'.join(map(str, fault['loc']))}: "
                f"{fault['msg']}. Use the {SUBFOLDER} folder of {self.default_source}."
            ) from error
        with self._weights("decoder.") as weights:
            self._decoder = Decoder(config.decoder_config, weights, self.device)
        self._source = folder
        self.sample_rate = config.input_sample_rate
        self.frame_rate = self.sample_rate / config.encoder_config.frame_samples
        self.codebook_size = config.decoder_config.codebook_size
        return config.encoder_valid_num_quantizers

    @contextmanager
    def _weights(self, prefix: str) -> Iterator[dict[str, torch.Tensor]]:
        """Copies of one half's, on the CPU."""
        tensors = (item for path in self.weight_files() for item in read_tensors(path).items())
        try:
            with full_precision(torch.device("cpu")):
                yield {
                    name.removeprefix(prefix): tensor.to(torch.float32, copy=True)
                    for name, tensor in tensors
                    if name.startswith(prefix)
                }
        except KeyError as error:
            raise UserError(
                f"{self.weight_files()[0]} lacks {prefix}{error.args[0]}. Use a complete checkpoint."
            ) from error

    @cached_property
    def _encoder(self) -> Encoder:
        config = self._config.encoder_config.model_copy(update={"sliding_window": _NO_WINDOW})
        with self._weights("encoder.") as weights:
            return Encoder(config, weights, Codebooks(config, weights, self.codebooks), self.device)

    def encode(self, waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each clip alone and on one thread, so that neither the batch nor the cores change any rounding."""
        if self.device.type != "cpu" or (cores := torch.get_num_threads()) == 1:
            return [self._encoder(waveform) for waveform in waveforms]
        return list(workers(cores).map(self._encoder, waveforms))

    def _spans(self, chunks: Iterable[np.ndarray], state: State) -> Iterator[np.ndarray]:
        for chunk in chunks:
            for start in range(0, len(chunk), _SPAN_FRAMES):
                with full_precision(self.device):
                    codes = torch.tensor(chunk[start : start + _SPAN_FRAMES], dtype=torch.int64, device=self.device)
                    samples = self._decoder(codes, state).cpu().numpy()
                yield samples

    def open_stream(self) -> CodecStream:
        state = dict(self._state)
        return lambda codes, _: self._spans([codes], state)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.float32), *self.decode_stream([codes])])

    def after(self, codes: np.ndarray) -> Self:
        """The same codec, which decodes everything as what follows `codes`."""
        primed = copy(self)
        primed._state = dict(self._state)
        for _ in self._spans([codes], primed._state):
            pass
        return primed

    def copy_files(self, folder: Path) -> None:
        """Into a new `folder`, as they were published."""
        folder.mkdir()
        for path in (path for pattern in self.files for path in self._source.glob(pattern)):
            shutil.copyfile(path, folder / path.name)
