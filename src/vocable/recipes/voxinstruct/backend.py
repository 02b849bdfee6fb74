"""From an instruction to speech: the autoregressive stage, then the masked one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.audio.waveform import resample
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.data.config import SpeechDataConfig
from vocable.data.records import Clip
from vocable.devices import autocast
from vocable.errors import UserError
from vocable.nn.precision import by_dtype, decoding_dtype
from vocable.ranks import Ranks
from vocable.recipes.voxinstruct.batches import Row
from vocable.recipes.voxinstruct.config import InstructSpeakConfig
from vocable.recipes.voxinstruct.filling import fill_codebooks
from vocable.recipes.voxinstruct.generation import Draft, write_drafts
from vocable.recipes.voxinstruct.layout import MARKERS, language_code, quoted, says
from vocable.recipes.voxinstruct.metadata import find_metadata, import_metadata
from vocable.recipes.voxinstruct.request import advice_for, names_a_speaker, wording_of
from vocable.recipes.voxinstruct.saved_model import ModelMetadata
from vocable.recipes.voxinstruct.units.extractor import Units
from vocable.recipes.voxinstruct.units.stores import UnitStores
from vocable.recipes.voxinstruct.vocos import Vocos
from vocable.speaking.backend import END, Prompt, Take
from vocable.speaking.model_text import WORDS, Wording, with_words
from vocable.tts.codec_backend import CodecBackend
from vocable.tts.transcripts import as_spoken

_UNITS_WITHHELD = 20
"""Of a speech prompt's last units, at least this many are left for the model to write, lest it end at once."""


def _prompt_units(units: np.ndarray) -> list[int]:
    return units[: min(len(units) * 4 // 5, len(units) - _UNITS_WITHHELD), 0].tolist()


@dataclass(frozen=True)
class Instruction(Prompt):
    """`text` is the whole instruction. `units` and `codes` [frames, codebooks] are those of a speech prompt."""

    language: str | None = None
    units: Sequence[int] = ()
    codes: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), np.int64))
    transcript: str | None = None
    """The transcript of the speech prompt, if that is a voice to clone. It goes before the words of each part."""


class InstructedBackend(CodecBackend):
    def __init__(self, ar: Any, nar: Any, description: ModelMetadata, device: torch.device) -> None:
        """Either stage may be None."""
        super().__init__(description.codec, description.preprocessing, None, description.generate, device)
        self.ar, self.nar, self.description, self._layout = ar, nar, description, description.layout
        self.ar_in = by_dtype(ar)
        self._vocoders: dict[str, Vocos] = {}

    def read_source(self, context: Any) -> dict[str, Any]:
        """The fields that a speech prompt gives an `Instruction`."""
        if context is None:
            return {}
        if not (path := Path(context).expanduser()).is_file():
            raise UserError(f"The speech prompt {path} was not found.")
        clip, extractor = Clip(path), self.description.units
        [codes] = self.codec.encode([self.preprocessing.load(clip, self.codec.sample_rate)])
        if extractor is None:
            return {"codes": codes}
        [units] = extractor.encode([self.preprocessing.load(clip, extractor.sample_rate)])
        if len(units) <= _UNITS_WITHHELD:
            raise UserError(
                f"The speech prompt {path} gives {len(units)} semantic units, and over {_UNITS_WITHHELD} are needed. "
                "Use a few seconds of speech."
            )
        return {"codes": codes, "units": _prompt_units(units)}

    def read_voice(self, path: Path, text: str) -> dict[str, Any]:
        return {**self.read_source(path), "transcript": text}

    def request(self, choice: Any, text: str, source: Any, seed: int) -> Instruction:
        if not text.strip():
            raise UserError(f"There is nothing to say. {advice_for(self._layout.speakers)}")
        if any(0xD800 <= ord(letter) <= 0xDFFF for letter in text):
            raise UserError("The instruction is not valid Unicode. Check the terminal's encoding.")
        languages = self._layout.shapes.languages  # Upstream's request lists number them.
        numbered = {f"{number}{end}": code for number, code in enumerate(languages) for end in ("", ".0")}
        language = numbered.get(choice, choice)
        if language is not None and self._layout.language_token(language) is None:
            raise UserError(f"Unknown language '{language}'. This model has: {', '.join(languages)}.")
        return Instruction(text.strip(), None, seed, language=language, **source)

    def check(self, prompt: Any, config: InstructSpeakConfig) -> None:
        self._draft(prompt, config)

    def _read(self, request: Prompt, words: str) -> str:
        """A language that the request shares with the front end keeps the front end's region."""
        is_own = request.language is None or language_code(request.language) == language_code(self.front_end.language)
        return self.front_end.model_input(words, None if is_own else request.language)

    def _draft(self, request: Any, config: InstructSpeakConfig) -> Draft:
        layout, shapes = self._layout, self._layout.shapes
        [text] = layout.text_tokens([with_words(request.text, partial(self._read, request))])
        if len(text) > shapes.max_text_tokens:
            raise UserError(
                f"The instruction takes {len(text)} tokens, over the model's {shapes.max_text_tokens}. "
                "Say it in shorter parts."
            )
        room = shapes.max_positions - MARKERS - len(request.units) - len(request.codes)
        if room < 2:
            raise UserError(f"The speech prompt fills all {shapes.max_positions} positions. Use a shorter one.")
        seconds = config.seconds_for(request.text)
        # The units also cover what is withheld of the prompt.
        units = math.ceil((seconds + len(request.codes) / self.codec.frame_rate) * Units.frame_rate)
        return Draft(
            text,
            request.seed,
            max_units=min(units, room - 1) if shapes.units else 0,
            max_frames=min(math.ceil(seconds * self.codec.frame_rate), room),
            room=room,
            language=None if request.language is None else layout.language_token(request.language),
            prompt_units=request.units,
            prompt_codes=request.codes[:, 0].tolist(),
        )

    def _row(self, draft: Draft, prompt: np.ndarray) -> Row:
        assert draft.language is not None
        codes = np.zeros((len(prompt) + len(draft.codes), self._layout.shapes.codebooks), np.int64)
        codes[: len(prompt)], codes[len(prompt) :, 0] = prompt, draft.codes
        units = np.array([*draft.prompt_units, *draft.units], np.int64)
        return Row(draft.text, *self._layout.sequence(draft.language, units, codes))

    def fill(self, rows: Sequence[Row], prompts: Sequence[int], config: InstructSpeakConfig) -> list[np.ndarray]:
        vectors = self.codec.code_vectors() if config.nar_central else None
        return fill_codebooks(self.nar, rows, prompts, config.nar_passes, vectors)

    def synthesize(self, prompts: Sequence[Any], config: InstructSpeakConfig) -> list[Take]:
        if self.ar is None:
            raise UserError("This model has only the nar stage. Train with stage=ar and model.base set to it.")
        drafts = [self._draft(request, config) for request in prompts]
        dtype = decoding_dtype(config.precision, self.device)
        with autocast(self.device, dtype):
            write_drafts(self.ar_in(dtype), drafts, config)
            codes = [np.array(draft.codes)[:, None] for draft in drafts]
            if self.nar is not None:
                rows = [self._row(draft, request.codes) for draft, request in zip(drafts, prompts, strict=True)]
                codes = self.fill(rows, [len(request.codes) for request in prompts], config)
        pairs = zip(codes, drafts, strict=True)
        return [Take(self._decode(frames, config), _stop_reason(draft), frames) for frames, draft in pairs]

    def _decode(self, codes: np.ndarray, config: Any) -> np.ndarray:
        if config.vocos is None:
            return self.codec.decode(codes)
        if self.codec.name != "encodec":
            raise UserError(f"Vocos decodes EnCodec's codes, and this model has the {self.codec.name} codec.")
        if config.vocos not in self._vocoders:
            self._vocoders[config.vocos] = Vocos(config.vocos, self.device)
        return self._vocoders[config.vocos].decode(codes)

    def wording(self, request: Any) -> Wording:
        return wording_of(request.text, self._layout.speakers, bool(len(request.codes)), request.transcript is not None)

    def has_voice(self, request: Any) -> bool:
        return bool(len(request.codes)) or names_a_speaker(request.text, self._layout.speakers)

    def part(self, request: Any, text: str, first: tuple[str, Take] | None) -> Instruction:
        """A voice that is only described is carried on by taking the first part as the speech prompt."""
        words, spoken = WORDS.search(request.text), dict[str, Any]()
        assert words is not None
        if request.transcript is not None:
            text = f"{request.transcript} {text}"
        elif first and (take := first[1]).stop_reason == END and len(take.codes) and not self.has_voice(request):
            spoken = {"codes": take.codes}
            if (extractor := self.description.units) is not None:
                [units] = extractor.encode([resample(take.audio, self.codec.sample_rate, extractor.sample_rate)])
                spoken = spoken | {"units": _prompt_units(units)} if len(units) > _UNITS_WITHHELD else {}
            text = f"{first[0]} {text}" if spoken else text
        return replace(request, text=request.text[: words.start(1)] + text + request.text[words.end(1) :], **spoken)

    def voices(self) -> list[str]:
        return list(self._layout.speakers)

    def served_request(self, text: str, voice: str | None, manner: str | None, seed: int) -> Prompt:
        """A name or, failing that, the description says who speaks. A model with no names takes any for a voice."""
        name, manner = voice if self._layout.speakers else None, re.sub('["“”]', "'", manner or "").strip(" .:")
        if name:
            instruction = says(name, text) + (f" {manner}." if manner else "")
        else:
            instruction = f'{manner}: "{text}"' if manner else quoted(text)[0]
        return self.request(None, instruction, {}, seed)

    def read_corpus(self, data: str, config: SpeechDataConfig, scratch: Path) -> SpeechCorpus:
        units = self.description.units
        if (metadata := find_metadata(data)) is not None:
            return as_spoken(import_metadata(metadata, scratch, self.codec, units, config), self.front_end)
        corpus = self.encode_corpus(data, config, scratch)
        if units is not None:
            UnitStores(config, Ranks()).add(data, corpus, units)
        return corpus

    def prompts(self, corpus: SpeechCorpus, count: int | None, seed: int) -> tuple[list[Prompt], list[StoredTurn]]:
        """Each record's first instruction. A model with no first stage speaks none."""
        prompts, turns = super().prompts(corpus, count if self.ar is not None else 0, seed)
        return [
            Instruction(self._layout.instructions(turn)[0], turn.speaker, prompt.seed, language=turn.language)
            for prompt, turn in zip(prompts, turns, strict=True)
        ], turns


def _stop_reason(draft: Draft) -> str:
    if not draft.ended_units:
        return "context_full" if draft.max_units == draft.room - 1 else "units_unfinished"
    if draft.ended:
        return END
    return "context_full" if len(draft.units) + len(draft.codes) == draft.room else "max_seconds"
