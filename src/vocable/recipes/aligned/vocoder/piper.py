"""A voice in Piper's format: the saved graph with its extra inputs held constant, and what each runtime reads of it."""

import io
import re
import tarfile
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from babel import Locale
from babel.core import get_global

from vocable.data.records import DEFAULT_SPEAKER
from vocable.errors import UserError
from vocable.exporting.exporter import Exporter, Target, write_json
from vocable.hub import as_code
from vocable.speaking.backend import Prompt
from vocable.speaking.onnx_backend import DURATION_UNIT, GRAPH_FILE, SAMPLE_RATE, VoiceFolder, open_graph
from vocable.speaking.request import choose_speaker
from vocable.text import espeak
from vocable.text.languages import language_code
from vocable.text.symbols import BEGIN, END, PAD, SPACE

_PIPER_INPUTS = ("input", "input_lengths", "scales", "sid")
_TAIL_HOPS = 20
"""Runtimes put no pause between sentences, so each ends with this one."""
_CHECKED_SOUNDS = 24
_SAME_MARKS = {
    "-": SPACE,
    "–": "—",
    "。": ".",
    "।": ".",
    "、": ",",
    "，": ",",
    "،": ",",
    "？": "?",
    "؟": "?",
    "！": "!",
}
_LIMITS = (
    "These runtimes do not do what Vocable does to a text before it is spoken: its normalisation of numbers, dates and "
    "abbreviations, its homographs, the lexicon, Markdown and SSML. They have no seed, so every take is the same."
)


def _locale(language: str) -> tuple[str, str]:
    """Return the language's code and its region, or the likeliest region. NVDA's add-on needs both."""
    code = language_code(language)
    stated = re.match(r"[a-z]+[-_]([a-z]{2})\b", language.lower())
    region = stated[1].upper() if stated else get_global("likely_subtags").get(code, "_ZZ").rpartition("_")[2]
    return code, region if region.isalpha() else "ZZ"


def _as_name(text: str) -> str:
    """NVDA's add-on takes only ASCII letters and underscores."""
    return "_".join(re.findall("[A-Za-z]+", unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()))


class PiperExporter(Exporter):
    task = "text-to-speech"
    compared = "samples"
    keeps_text = False

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(target)
        self._folder = folder = VoiceFolder(name)
        if not folder.has_vocoder:
            raise UserError(
                f"{name} speaks through a codec, which Piper's runtimes do not have. Train it again with its own "
                "vocoder, from its recordings: vocable train aligned --data RECORDINGS --out NEW_RUN"
            )
        if target.dtype != "float32":
            raise UserError("A Piper voice has its weights in 16 bits already. Leave --dtype out.")
        self.model = backend = folder.graph_backend()
        chosen = target.speaker and choose_speaker(target.speaker, backend.speakers)
        self._speakers = [chosen] if chosen else list(folder.languages)
        languages = {folder.languages[speaker] for speaker in self._speakers}
        if len(languages) > 1:
            raise UserError(
                f"A Piper voice has one language, and {name} has several. Export each voice with --speaker."
            )
        [self._language] = languages
        self._locale = _locale(self._language)
        is_named = len(self._speakers) == 1 and self._speakers[0] != DEFAULT_SPEAKER
        middle = (is_named and _as_name(self._speakers[0])) or _as_name(target.name) or "voice"
        self._name = f"{'_'.join(self._locale)}-{middle}-medium"

        self._ids = backend.alphabet.ids
        sounds = "".join(
            name for name, is_pause in zip(folder.inventory.names, folder.inventory.pauses, strict=True) if not is_pause
        )
        prompt = Prompt("", self._speakers[-1], 0)
        self._inputs = backend.inputs(
            prompt, [self._ids[point] for point in BEGIN + sounds[:_CHECKED_SOUNDS] + END], backend.defaults
        )
        self._inputs["tail"] += _TAIL_HOPS

    @property
    def reader(self) -> str:
        return "ONNX Runtime"

    @property
    def _given(self) -> tuple[str, ...]:
        """The inputs that a runtime feeds."""
        return _PIPER_INPUTS if len(self._speakers) > 1 else _PIPER_INPUTS[:-1]

    @property
    def _voice(self) -> str:
        return espeak.voice_for(self._language) if self._folder.units == "phonemes" else self._language

    def holdings(self) -> list[str]:
        return ["the weights", f"the names of {len(self._speakers):,} speaker(s)", "no recording or transcript"]

    def logits(self) -> torch.Tensor:
        return torch.from_numpy(self.model.graph(self._inputs)[0])

    def reloaded_logits(self, folder: Path) -> torch.Tensor:
        inputs = {name: self._inputs[name] for name in self._given}
        return torch.from_numpy(open_graph(folder / f"{self._name}.onnx")(inputs)[0])

    def _id_map(self) -> dict[str, list[int]]:
        """Each key is one code point, as longer ones crash several runtimes. Not all of them decompose a letter."""
        written = [*self._ids, *(unicodedata.normalize("NFC", name) for name in self._folder.inventory.names)]
        spellings = {point: unicodedata.normalize("NFD", point) for point in written if len(point) == 1}
        if self._folder.units == "letters":
            spellings |= {point.upper(): own for point, own in spellings.items() if point.upper().lower() == point}
            spellings |= _SAME_MARKS
        return {point: [self._ids[part] for part in parts] for point, parts in spellings.items() if len(point) == 1}

    def _graph(self) -> bytes:
        saved = onnx.load(self._folder.path / GRAPH_FILE)
        for held in [item for item in saved.graph.input if item.name not in self._given]:
            saved.graph.input.remove(held)
            saved.graph.initializer.append(onnx.numpy_helper.from_array(self._inputs[held.name], held.name))
        if len(self._speakers) < len(self._folder.languages):
            self._keep_one_speaker(saved.graph)
        code, _ = self._locale
        reading: Mapping[str, Any] = {"has_espeak": 1}
        if self._folder.units == "letters":
            edges = {"pad_id": self._ids[PAD], "bos_id": self._ids[BEGIN], "eos_id": self._ids[END], "use_eos_bos": 1}
            reading = {"has_espeak": 0, "frontend": "characters", **edges}
        metadata = {
            "model_type": "vits",  # sherpa-onnx takes this and the comment to mean Piper's inputs.
            "comment": "piper",
            "language": (Locale("en").languages.get(code) or code),
            "voice": self._voice,
            "n_speakers": len(self._speakers),
            "sample_rate": SAMPLE_RATE,
            **reading,
        }
        onnx.helper.set_model_props(saved, {key: str(value) for key, value in metadata.items()})
        return saved.SerializeToString()

    def _keep_one_speaker(self, graph: onnx.GraphProto) -> None:
        """Blank the others' embeddings, so that nobody can bring their voices back."""
        for weight in graph.initializer:
            if ".speakers.weight" in weight.name or weight.name.endswith(("pitch_statistics", "calibration")):
                rows = onnx.numpy_helper.to_array(weight)
                kept = np.broadcast_to(rows[self._inputs["sid"]], rows.shape)
                weight.CopyFrom(onnx.numpy_helper.from_array(kept.copy(), weight.name))

    def _config(self) -> dict[str, Any]:
        family, region = self._locale
        noise, length, duration_noise = self._inputs["scales"].astype(float).round(4).tolist()
        several = len(self._speakers) > 1
        return {
            "dataset": self._name,  # Home Assistant finds the file by this.
            "piper_version": "1.3.0",
            "audio": {"sample_rate": SAMPLE_RATE, "quality": "medium"},
            "espeak": {"voice": self._voice},
            "language": {"code": f"{family}_{region}", "family": family, "region": region},
            "inference": {"noise_scale": noise, "length_scale": length, "noise_w": duration_noise},
            "phoneme_type": "espeak" if self._folder.units == "phonemes" else "text",
            "phoneme_map": {},
            "phoneme_id_map": self._id_map(),
            "num_symbols": len(self._ids),
            "num_speakers": len(self._speakers),
            "speaker_id_map": {name: number for number, name in enumerate(self._speakers) if several},
            "hop_length": DURATION_UNIT,
        }

    def write(self, folder: Path) -> None:
        (folder / f"{self._name}.onnx").write_bytes(self._graph())
        write_json(folder / f"{self._name}.onnx.json", self._config())
        tokens = {point: ids[0] for point, ids in self._id_map().items()} | self._ids
        (folder / "tokens.txt").write_bytes("".join(f"{point} {number}\n" for point, number in tokens.items()).encode())

    def pack(self, folder: Path, card: str) -> None:
        """Write the archive that NVDA's add-on takes. It records no owner and no time."""
        files = {name: (folder / name).read_bytes() for name in (f"{self._name}.onnx", f"{self._name}.onnx.json")}
        with tarfile.open(folder / f"{self._name}.tar.gz", "w:gz", compresslevel=1) as archive:
            for name, content in (files | {"MODEL_CARD": card.encode(errors="replace")}).items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))

    def usage(self, name: str) -> list[str]:
        command = f"python -m piper -m {self._name}.onnx -f hello.wav -- 'Hello there.'"
        return [
            f"A voice in Piper's format, for {as_code(self._language)}.",
            f"```sh\npip install piper-tts\n{command}\n```",
            f"Home Assistant takes `{self._name}.onnx` and its JSON file, sherpa-onnx and the Android voices built "
            f"on it take the model and `tokens.txt`, and NVDA's add-on `{self._name}.tar.gz`.",
            *self.limits(),
        ]

    def limits(self) -> list[str]:
        names = self._folder.inventory.names
        has_tones = self._folder.units == "phonemes" and any(letter.isdigit() for name in names for letter in name)
        return [_LIMITS, *["They send only the first digit of each tone, so some tones will be wrong."] * has_tones]
