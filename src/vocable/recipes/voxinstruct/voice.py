"""A VoxInstruct model that speaks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.console import warn
from vocable.data.config import SpeechDataConfig
from vocable.data.corpus import SpeechCorpus, StoredTurn
from vocable.data.records import Clip
from vocable.devices import autocast, pick_dtype
from vocable.errors import UserError
from vocable.ranks import Ranks
from vocable.recipes.base import pick_seed
from vocable.recipes.sources import VALID
from vocable.recipes.speech.prompts import Prompt
from vocable.recipes.speech.voice import END, Speech, Voice
from vocable.recipes.voxinstruct.batches import Row
from vocable.recipes.voxinstruct.config import InstructSpeakConfig, VoxInstructSettings
from vocable.recipes.voxinstruct.filling import fill_codebooks
from vocable.recipes.voxinstruct.folder import Description
from vocable.recipes.voxinstruct.generation import Draft, write_drafts
from vocable.recipes.voxinstruct.layout import MARKERS, says
from vocable.recipes.voxinstruct.metadata import find_metadata, import_metadata
from vocable.recipes.voxinstruct.requests import read_requests
from vocable.recipes.voxinstruct.unit_stores import UnitStores
from vocable.tokens.units import Units
from vocable.tokens.vocos import Vocos

AnyPath = str | PathLike[str]

_UNITS_WITHHELD = 20
"""Of a speech prompt's last units, at least this many are left for the model to write, lest it end at once."""


@dataclass(frozen=True)
class Instruction(Prompt):
    """`text` is the whole instruction. `units` and `codes` [frames, codebooks] are those of a speech prompt."""

    language: str | None = None
    units: Sequence[int] = ()
    codes: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), np.int64))


@dataclass(frozen=True)
class Speeches:
    """The answers to a list of requests, by name."""

    by_name: Mapping[str, Speech]

    def save(self, folder: AnyPath) -> None:
        """Write NAME.wav for each."""
        if Path(folder).expanduser().is_file():
            raise UserError(f"{folder} is a file. With a list of requests, --out takes a folder.")
        for name, speech in self.by_name.items():
            speech.save(Path(folder) / f"{name}.wav")

    def summary(self) -> dict[str, Any]:
        return {"speech": {name: speech.summary() for name, speech in self.by_name.items()}}


class InstructedVoice(Voice):
    def __init__(self, ar: Any, nar: Any, description: Description, device: torch.device) -> None:
        """Either stage may be None."""
        super().__init__(description.codec, description.conditioning, None, description.generate, device)
        self._ar, self._nar, self._description, self._layout = ar, nar, description, description.layout
        self._vocoders: dict[str, Vocos] = {}

    def _speech_prompt(self, path: Path) -> dict[str, Any]:
        if not path.is_file():
            raise UserError(f"The speech prompt {path} was not found.")
        clip, extractor = Clip(path), self._description.units
        [codes] = self._codec.encode([self._conditioning.load(clip, self._codec.sample_rate)])
        if extractor is None:
            return {"codes": codes}
        [units] = extractor.encode([self._conditioning.load(clip, extractor.sample_rate)])
        if len(units) <= _UNITS_WITHHELD:
            raise UserError(
                f"The speech prompt {path} gives {len(units)} semantic units, and over {_UNITS_WITHHELD} are needed. "
                "Use a few seconds of speech."
            )
        return {"codes": codes, "units": units[: min(len(units) * 4 // 5, len(units) - _UNITS_WITHHELD), 0].tolist()}

    def _instruction(self, text: object, language: str | None, prompt: AnyPath | None, seed: int) -> Instruction:
        if not isinstance(text, str) or not text.strip():
            example = says(next(iter(self._layout.speakers), "A calm woman"), "Good night.")
            raise UserError(f"There is nothing to say. Give it with --instruction, such as '{example}'.")
        if any(0xD800 <= ord(letter) <= 0xDFFF for letter in text):
            raise UserError("The instruction is not valid Unicode. Check the terminal's encoding.")
        if language is not None and self._layout.language_token(language) is None:
            known = ", ".join(self._layout.shapes.languages)
            raise UserError(f"Unknown language '{language}'. This model has: {known}.")
        spoken = self._speech_prompt(Path(prompt).expanduser()) if prompt is not None else {}
        return Instruction(text.strip(), None, seed, language=language, **spoken)

    def _draft(self, request: Instruction, config: InstructSpeakConfig) -> Draft:
        layout, shapes = self._layout, self._layout.shapes
        [text] = layout.text_tokens([request.text])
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
        units = math.ceil((seconds + len(request.codes) / self._codec.frame_rate) * Units.frame_rate)
        return Draft(
            text,
            request.seed,
            max_units=min(units, room - 1) if shapes.units else 0,
            max_frames=min(math.ceil(seconds * self._codec.frame_rate), room),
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

    def _fill(self, rows: Sequence[Row], prompts: Sequence[int], config: InstructSpeakConfig) -> list[np.ndarray]:
        vectors = self._codec.code_vectors() if config.nar_central else None
        return fill_codebooks(self._nar, rows, prompts, config.nar_passes, vectors)

    def _speak_batch(self, prompts: Sequence[Any], config: InstructSpeakConfig) -> list[tuple[np.ndarray, str]]:
        if self._ar is None:
            raise UserError("This model has only the nar stage. Train with stage=ar and model.base set to it.")
        drafts = [self._draft(request, config) for request in prompts]
        with autocast(self._device, pick_dtype("auto", self._device)):
            write_drafts(self._ar, drafts, config)
            codes = [np.array(draft.codes)[:, None] for draft in drafts]
            if self._nar is not None:
                rows = [self._row(draft, request.codes) for draft, request in zip(drafts, prompts, strict=True)]
                codes = self._fill(rows, [len(request.codes) for request in prompts], config)
        return list(zip(codes, map(_stop_reason, drafts), strict=True))

    def _decode(self, codes: np.ndarray, config: Any) -> np.ndarray:
        if config.vocos is None:
            return self._codec.decode(codes)
        if self._codec.name != "encodec":
            raise UserError(f"Vocos decodes EnCodec's codes, and this model has the {self._codec.name} codec.")
        if config.vocos not in self._vocoders:
            self._vocoders[config.vocos] = Vocos(config.vocos, self._device)
        return self._vocoders[config.vocos].decode(codes)

    def _speak_list(self, path: Path, seed: int, config: InstructSpeakConfig) -> dict[str, Speech]:
        listed, prompts = read_requests(path, self._layout.shapes.languages), []
        for number, line in enumerate(listed):
            try:
                prompts.append(self._instruction(line.instruction, line.language, line.prompt, seed + number))
                self._draft(prompts[-1], config)  # Every line is checked before any is spoken.
            except UserError as error:
                raise UserError(f"{line.where}: {error}") from None
        return dict(zip((line.name for line in listed), self._speak(prompts, config), strict=True))

    def generate(  # type: ignore[override]
        self,
        instruction: str | None = None,
        *,
        language: str | None = None,
        prompt: AnyPath | None = None,
        requests: AnyPath | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Speech | Speeches:
        """Speak what `instruction` asks for, or each line of the file `requests`, with seeds that count up.

        `prompt` is an audio file whose voice is continued; the instruction's words must begin with its transcript.
        With no `language`, the model picks the likeliest. `settings` are those of the `generate` section.
        """
        config, seed = self._config(settings), pick_seed(seed)
        if requests is None:
            spoken = {"": self._speak([self._instruction(instruction, language, prompt, seed)], config)[0]}
        elif (instruction, language, prompt) != (None, None, None):
            raise UserError("--requests takes the place of --instruction, --language and --prompt. Leave those out.")
        else:
            spoken = self._speak_list(Path(requests).expanduser(), seed, config)
        for name, speech in spoken.items():
            if speech.stop_reason != END:
                warn(
                    f"{name or 'The model'} did not end by itself ({speech.stop_reason}, after {speech.seconds:.1f} s)."
                    " Try another seed, a shorter instruction or a larger max_seconds."
                )
        return spoken[""] if requests is None else Speeches(spoken)

    def _read_corpus(self, data: str, config: SpeechDataConfig, scratch: str) -> SpeechCorpus:
        units = self._description.units
        if (metadata := find_metadata(data)) is not None:
            return import_metadata(metadata, Path(scratch), self._codec, units, config)
        corpus = super()._read_corpus(data, config, scratch)
        if units is not None:
            UnitStores(config, Ranks()).add(data, corpus, units)
        return corpus

    def _prompts(self, corpus: SpeechCorpus, count: int | None, seed: int) -> tuple[list[Prompt], list[StoredTurn]]:
        """Each record's first instruction. A model with no first stage speaks none."""
        prompts, turns = super()._prompts(corpus, count if self._ar is not None else 0, seed)
        return [
            Instruction(self._layout.instructions(turn)[0], turn.speaker, prompt.seed, language=turn.language)
            for prompt, turn in zip(prompts, turns, strict=True)
        ], turns

    def _losses(self, corpus: SpeechCorpus, config: SpeechDataConfig) -> dict[str, float]:
        """Each stage's terms under its name, and `loss`, the sum of the stages'."""
        from vocable.engine.trainer import measure
        from vocable.recipes.voxinstruct.stage import STAGE_CLASSES, usable_utterances  # It imports this module.

        utterances = usable_utterances({VALID: corpus}, self._layout, config)
        scores = {"loss": 0.0}
        for name, model in {"ar": self._ar, "nar": self._nar}.items():
            if model is not None:
                stage = STAGE_CLASSES[name](self._description, utterances, VoxInstructSettings(recipe="voxinstruct"))
                assert stage.valid is not None
                terms = measure(stage, model, stage.valid, self._device)
                scores["loss"] += terms["loss"]
                scores |= {f"{name}_{term}": value for term, value in terms.items() if term != "cross_entropy"}
        return scores


def _stop_reason(draft: Draft) -> str:
    if not draft.ended_units:
        return "units_unfinished"
    if draft.ended:
        return END
    return "context_full" if len(draft.units) + len(draft.codes) == draft.room else "max_seconds"
