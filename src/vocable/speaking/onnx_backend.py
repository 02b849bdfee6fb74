"""Speaking with a voice that is one ONNX graph, from phoneme ids to samples. It needs no torch.

The graph's inputs are Piper's four, then three that a Piper export holds constant:

    input [1, T], input_lengths [1], scales [3], sid [1]
    seed [1]
    controls [T, 4]    for each id: semitones, log length, log gain, and a pause in hops plus one (0: the voice's own)
                       The last row holds for any further ids.
    tail [1]           hops to add to the pause at the end

It gives `output` [1, 1, samples], and `durations` [1, T] in units of `DURATION_UNIT` samples.
"""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from vocable.config import Config, validate
from vocable.console import warn
from vocable.errors import UserError, first_line
from vocable.files import read_json, read_metadata
from vocable.hub import MODEL_FILES
from vocable.models import find_model, onnx_runtime, read_model_file, saved_metadata
from vocable.speaking.backend import END, Backend, Prompt, Supports, Take, Word
from vocable.text import espeak
from vocable.text.symbols import (
    Alphabet,
    Inventory,
    Symbol,
    Units,
    in_ipa,
    spelling,
    split_sounds,
    to_symbols,
    word_spans,
)

GRAPH_FILE = "voice.onnx"
ALIGNER_FOLDER = "alignment"
"""Where stores and models keep their aligner."""
SAMPLE_RATE = 24000
HOPS_PER_SECOND = 100
DURATION_UNIT = 256
SEMITONES, LOG_LENGTH, LOG_GAIN, PAUSE_HOPS = range(4)
"""The columns of `controls`."""
USUAL_TEMPERATURE = 0.3
USUAL_SCALES = (0.667, 1.0, 0.8)
"""What runtimes send as Piper's noise, length and duration noise. They stand for the usual temperature and speed."""

_MOST_SYMBOLS = 2000

Graph = Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]


class AlignedSpeakConfig(Config):
    speed: float = Field(1.0, ge=0.25, le=4)
    """2 is twice as fast, at the same pitch."""
    pitch: float = Field(0.0, ge=-12, le=12)
    """Semitones above the speaker's own."""
    volume: float = Field(1.0, ge=0, le=4)
    """A factor of the amplitude."""
    temperature: float = Field(USUAL_TEMPERATURE, ge=0, le=2)
    """How much the timing and the melody vary from seed to seed. At 0 every take is the same."""
    max_seconds: float | None = Field(None, gt=0, le=3600)
    """Cut each part off after this long. The model ends by itself, so there is no limit by default."""


def warn_of_unknown(replaced: Mapping[str, str], units: Units) -> None:
    if replaced:
        fates = (
            f"'{name}' is said as '{other}'" if other else f"'{name}' is left out" for name, other in replaced.items()
        )
        warn(f"Training never saw some {units}: {', '.join(islice(fates, 20))}{', and more' * (len(replaced) > 20)}.")


class Transcription(NamedTuple):
    symbols: list[Symbol]
    """The text's own phonemes or letters, and its pauses."""
    known: list[Symbol]
    """The same in symbols that the model trained on."""
    origins: list[int]
    """It has the index in `symbols` of each known symbol."""


class Transcriber:
    """G2P for one model: from a prompt to its symbols, and from their durations to the times of its words."""

    def __init__(self, units: Units, inventory: Inventory, languages: Mapping[str, str], splits_phones: bool) -> None:
        """`languages` has each speaker's, in the order of their embeddings."""
        self.units = units
        self.inventory = inventory
        self.languages = languages
        self._splits_phones = splits_phones
        self._reported: set[str] = set()

    def speaker(self, prompt: Prompt) -> int:
        """A speaker whom only the validation data has is spoken for by the first."""
        return next((number for number, name in enumerate(self.languages) if name == prompt.speaker), 0)

    def _language(self, prompt: Prompt) -> str:
        return prompt.language or list(self.languages.values())[self.speaker(prompt)]

    def transcribe(self, prompt: Prompt) -> Transcription:
        symbols = to_symbols(prompt.text, self.units, self._language(prompt))
        if len(symbols) > _MOST_SYMBOLS:
            raise UserError(f"The text has {len(symbols)} symbols, over {_MOST_SYMBOLS}. Say it in shorter parts.")
        sounds, phones = split_sounds(symbols, self.units) if self._splits_phones else (symbols, range(len(symbols)))
        known, origins, replaced = self.inventory.known(sounds)
        if all(symbol.is_pause for symbol in known):
            cause = f"Training saw none of its {self.units}: {' '.join(replaced)}." if replaced else "Give it words."
            raise UserError(f"This model can say nothing of {prompt.text[:80]!r}. {cause}")
        warn_of_unknown({name: fate for name, fate in replaced.items() if name not in self._reported}, self.units)
        self._reported.update(replaced)
        return Transcription(symbols, known, [phones[origin] for origin in origins])

    def phonemes(self, prompt: Prompt) -> str | None:
        return in_ipa(prompt.text, self._language(prompt)) if self.units == "phonemes" else None

    def spans(self, prompt: Prompt, text: Transcription) -> list[tuple[int, int]]:
        """Return each word's first symbol, and the one after its last."""
        return word_spans(prompt.text.split(), text.symbols, self.units, self._language(prompt))

    def words(self, prompt: Prompt, text: Transcription, durations: np.ndarray, seconds: float) -> list[Word]:
        """`durations` are the hops of each known symbol."""
        hops = np.bincount(text.origins, durations, len(text.symbols))
        times = np.minimum(np.concatenate([[0], hops.cumsum()]) / HOPS_PER_SECOND, seconds).tolist()
        spans = zip(prompt.text.split(), self.spans(prompt, text), strict=True)
        return [Word(word, times[start], times[end]) for word, (start, end) in spans]


def open_graph(path: Path) -> Graph:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # Each text has a new length.
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise UserError(f"{path} is missing or damaged. Restore it from a copy. {first_line(error)}") from error
    return lambda inputs: session.run(None, inputs)


class GraphBackend(Backend[AlignedSpeakConfig]):
    supports = Supports(context=False, speed=True, word_times=True, longer_texts=True, always_ends=True, delivery=True)
    sample_rate = SAMPLE_RATE

    def __init__(
        self, graph: Graph, transcriber: Transcriber, alphabet: Alphabet, defaults: AlignedSpeakConfig
    ) -> None:
        self.graph = graph
        self.transcriber = transcriber
        self.alphabet = alphabet
        self.speakers = list(transcriber.languages)
        self.defaults = defaults

    def check(self, prompt: Prompt, config: AlignedSpeakConfig) -> None:
        self.transcriber.transcribe(prompt)

    def phonemes(self, prompt: Prompt) -> str | None:
        return self.transcriber.phonemes(prompt)

    def _controls(self, prompt: Prompt, text: Transcription) -> np.ndarray:
        """Return [known symbols, 4]. A word's delivery holds for the pause after it too."""
        controls = np.zeros((len(text.symbols), 4), np.float32)
        spans = self.transcriber.spans(prompt, text) if prompt.delivery else []
        for delivery, (start, end) in zip(prompt.delivery, spans, strict=True):
            if end > start:
                controls[start:, :PAUSE_HOPS] = (
                    delivery.pitch,
                    -math.log(delivery.rate),
                    delivery.volume / 20 * math.log(10),
                )
            if delivery.pause is not None:
                controls[end, PAUSE_HOPS] = 1 + delivery.pause * HOPS_PER_SECOND
        return controls[text.origins]

    def inputs(self, prompt: Prompt, ids: Sequence[int], config: AlignedSpeakConfig) -> dict[str, np.ndarray]:
        """Return the graph's inputs, with one row of `controls` for all the ids."""
        variety = config.temperature / USUAL_TEMPERATURE
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.multiply(USUAL_SCALES, [variety, 1 / config.speed, variety]).astype(np.float32),
            "sid": np.array([self.transcriber.speaker(prompt)], np.int64),
            "seed": np.array([prompt.seed % (2**31 - 1) if config.temperature else 0], np.int64),
            "controls": np.array([[config.pitch, 0, math.log(max(config.volume, 1e-9)), 0]], np.float32),
            "tail": np.zeros(1, np.int64),
        }

    def _take(self, prompt: Prompt, config: AlignedSpeakConfig) -> Take:
        text = self.transcriber.transcribe(prompt)
        symbols = zip(text.known, text.origins, strict=True)
        # The graph gets the text's own punctuation, as it has rules for the marks that training never saw.
        spellings = [spelling(text.symbols[origin] if symbol.is_pause else symbol) for symbol, origin in symbols]
        symbol_of_id = np.repeat(np.arange(len(spellings)), list(map(len, spellings)))
        inputs = self.inputs(prompt, self.alphabet.encode("".join(spellings)), config)
        inputs["controls"] = inputs["controls"] + self._controls(prompt, text)[symbol_of_id]
        samples, lengths = (output.ravel() for output in self.graph(inputs))
        audio = samples if config.max_seconds is None else samples[: math.ceil(config.max_seconds * SAMPLE_RATE)]
        hops = np.bincount(symbol_of_id, lengths * (DURATION_UNIT * HOPS_PER_SECOND / SAMPLE_RATE)).round()
        words = self.transcriber.words(prompt, text, hops, len(audio) / SAMPLE_RATE)
        return Take(audio, END if len(audio) == len(samples) else "max_seconds", words=words)

    def synthesize(self, prompts: Sequence[Prompt], config: AlignedSpeakConfig) -> list[Take]:
        return [self._take(prompt, config) for prompt in prompts]


def is_onnx_voice(folder: Path) -> bool:
    """Whether a model speaks without torch. Its JSON files tell, before any weights are downloaded."""
    if saved_metadata(folder).get("recipe") != "aligned":
        return False
    config = folder / "config.json"
    return "alphabet" in read_json(config) if config.is_file() else (folder / GRAPH_FILE).is_file()


class VoiceFolder:
    """What speaking needs of a saved `aligned` voice: a run, a model folder or a hub id."""

    def __init__(self, name: str) -> None:
        self.path = find_model(name, MODEL_FILES)
        saved = read_model_file(self.path, "aligned")
        if saved is None:
            raise UserError(f"{name} is not a model of the aligned recipe. Give the folder of one of its runs.")
        self.saved: Mapping[str, Any] = saved
        self.shapes = read_json(self.path / "config.json")
        aligner = read_metadata(self.path / ALIGNER_FOLDER / "aligner.json")
        self.units: Units = aligner["units"]
        self.inventory = Inventory(tuple(aligner["symbols"]))
        if self.units == "phonemes" and not espeak.is_available():
            raise UserError(f"{name} reads phonemes, so it needs espeak-ng. {espeak.INSTALL_HINT}")
        languages = saved["languages"]
        if self.units == "phonemes" and "espeak" not in saved:
            # Format 1 read a region that espeak-ng has no voice for, such as en-AU, as the bare language.
            voices = espeak.voices()
            languages = [
                tag if tag.lower().replace("_", "-") in voices else re.split("[-_]", tag)[0] for tag in languages
            ]
        self.languages = dict(zip(saved["speakers"], languages, strict=True))

    @property
    def has_vocoder(self) -> bool:
        return is_onnx_voice(self.path)

    def graph_backend(self) -> GraphBackend:
        transcriber = Transcriber(self.units, self.inventory, self.languages, splits_phones=True)
        defaults = validate(AlignedSpeakConfig, self.saved["generate"])
        return GraphBackend(
            open_graph(self.path / GRAPH_FILE), transcriber, Alphabet(self.shapes["alphabet"]), defaults
        )
