"""The base class of the text-to-speech recipes."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from vocable.config import Overrides, as_word, flatten, merge, nest
from vocable.console import note, warn
from vocable.data.in_memory import Data
from vocable.errors import CutOffError, UserError, require
from vocable.files import read_metadata
from vocable.hub import REPOSITORY
from vocable.models import MODEL_FILE, GenerateCall, find_model, model_folder
from vocable.ranks import Ranks
from vocable.recipes.base import Recipe, TrainDemo, setting_keys
from vocable.reporting import REPORT_FILE
from vocable.speaking.backend import Backend, Supports
from vocable.speaking.command import SpeechCommand
from vocable.speaking.reading import Asr
from vocable.speaking.voice import Voice
from vocable.speech.codecs.base import Codec, saved_codec
from vocable.tts.config import BUILTIN_CODEC_PRESETS, SpeechSettings, check_evaluation
from vocable.tts.inheritance import run_of, run_settings

if TYPE_CHECKING:
    from vocable.corpus.prepared import SpeechCorpus
    from vocable.corpus.scanned import ScannedRecords
    from vocable.tts.corpora import CodecChoice, Corpora
    from vocable.tts.evaluation import Losses


_FROM_MODEL = {"lora": "lora", "dedupe": "data.dedupe", "generate": "generate"}
"""Keys of a model's `MODEL_FILE`, and the settings that they hold."""

_FROM_RUN = ("lora.", "data.max_seconds", "data.language", "data.speaker_context", "test_sentences")
"""Settings that only a run's config.yaml may have."""


def inherited(recipe: Recipe, overrides: Overrides) -> Overrides:
    """The LoRA, preprocessing and sampling settings of a local `model.base`, less the `overrides`. It prints them."""
    stated = flatten(overrides)
    base = stated.get("model.base")
    if not isinstance(base, str) or not os.path.isdir(folder := Path(base).expanduser()):
        return {}
    file = model_folder(folder) / MODEL_FILE
    if not file.is_file() or (model := read_metadata(file)).get("recipe") != recipe.name:
        return {}
    from vocable.audio.waveform import AudioPreprocessing
    from vocable.speaking.model_text import ModelText

    defaults = setting_keys(recipe)
    of_run = {
        key: value
        for key, value in flatten(run_settings(run_of(base))).items()
        if key.startswith(_FROM_RUN) and str(value).lower() != str(defaults.get(key)).lower()
    }
    of_model = flatten(nest({setting: model[key] for key, setting in _FROM_MODEL.items() if key in model}))
    of_model |= flatten(AudioPreprocessing(**model.get("conditioning", {})).settings(), "data.")
    of_model |= ModelText.settings_in(file.parent)
    kept = {key: value for key, value in (of_run | of_model).items() if key in defaults and key not in stated}
    adapts = all(
        layer.get("lora.rank") is not None for layer in (defaults | of_run | of_model, defaults | kept | stated)
    )
    shown = [
        f"{key}=({len(value)} entries)" if key == "text.lexicon" else f"{key}={as_word(value)}"
        for key, value in sorted(kept.items())
        if (value is not None or defaults[key] is not None)
        and (adapts or key == "lora.rank" or not key.startswith("lora."))
    ]
    if shown:
        note(f"Keeping these settings of {base}, unless you set them: {' '.join(shown)}")
    return nest(kept)


S = TypeVar("S", bound=SpeechSettings)

_PHRASES_SPOKEN = 3
# Adapters start at zero, and need about ten times the rate of full fine-tuning, and enough steps to get anywhere.
_LORA_LR = 3e-4
_LORA_TOKENS_PER_STEP = 2048
_LORA_MIN_STEPS = 200


def store_summary(corpus: "SpeechCorpus", codec: Codec) -> dict[str, Any]:
    return {
        "store": str(corpus.folder),
        "records": len(corpus),
        "seconds": corpus.frames() / codec.frame_rate,
        "speakers": corpus.speakers(),
        "codec": codec.name,
    }


def open_asr(device: str, name: str, language: str | None) -> Asr:
    from vocable.devices import pick_device
    from vocable.metrics.wer import word_error_rate
    from vocable.metrics.whisper import Transcriber

    return Asr(Transcriber(name, pick_device(device), language).transcribe, word_error_rate)


class SpeechRecipe(Recipe[S]):
    default_codec: ClassVar[str]
    supports: ClassVar[Supports] = Supports()
    voice_class: ClassVar[type[Voice]] = Voice

    def implied(self, preset: Overrides, overrides: Overrides) -> Overrides:
        """What `model.base` was trained with; and, where LoRA is turned on, a rate and a length that suit it."""
        kept = inherited(self, overrides)
        if "lora" in self.defaults or flatten(merge(kept, overrides)).get("lora.rank") is None:
            return kept
        below = merge(self.defaults, preset)["train"]
        adapting = {
            "lr": max(below["lr"], _LORA_LR),
            "tokens_per_step": min(below["tokens_per_step"], _LORA_TOKENS_PER_STEP),
            "epochs": below["epochs"],
            "min_steps": _LORA_MIN_STEPS,
        }
        return merge(kept, {"train": adapting})

    def check_training(self, settings: Any) -> None:
        from vocable.data.locate import locate

        base, data = self.base_of(settings), settings.data
        if "lora" in self.settings.model_fields and "lora" not in self.defaults and settings.lora.rank and base is None:
            raise UserError("LoRA adapts a trained model. Set model.base, or leave lora.rank out.")
        if base != settings.model.base and settings.codec not in (None, self.default_codec):
            raise UserError(
                f"With no preset, {self.name} fine-tunes {base}, which needs codec={self.default_codec}. For "
                f"codec={settings.codec}, add preset=tiny to train from scratch, or set model.base."
            )
        for path in filter(None, (data.train, *data.more, data.valid, *(source.path for source in data.mix.values()))):
            locate(path)
        if base is not None and "/" in base and not REPOSITORY.fullmatch(base) and not os.path.exists(base):
            raise UserError(f"model.base: there is no folder {base}, and that is not a hub id. Check the path.")

    def check_evaluation(
        self, data: str, settings: Mapping[str, Any], per_record: Path | None, overwrite: bool
    ) -> None:
        check_evaluation(data, settings, self.generate_config)

    def choose_base(self, settings: Any) -> str | None:
        """What a run starts from. A package that it needs is asked for now, before any data is prepared."""
        base = self.base_of(settings)
        if settings.lora.rank is not None:
            require("peft", "lora", "LoRA")
        if base != settings.model.base:
            note(f"Fine-tuning {base}, as neither preset nor model.base is set.")
        return base

    def codec_choice(self, settings: S) -> "CodecChoice":
        """How to get the codec of `settings.model.base`, and the recipe's defaults without one."""
        from vocable.tts.corpora import CodecChoice

        return CodecChoice(self.default_codec)

    def complete(self, settings: Any) -> S:
        if settings.codec is None and settings.model.base is None:
            folders = [Path(path) for path in (settings.codec_path, settings.data.train, *settings.data.more) if path]
            saved = next(filter(None, map(saved_codec, [*folders, *(path / "model" for path in folders)])), None)
            name = saved["name"] if saved else "builtin" if settings.preset in BUILTIN_CODEC_PRESETS else None
            settings = settings.model_copy(update={"codec": name})
        if settings.codec == "pcm" != self.default_codec:
            raise UserError(
                f"{self.name} needs a codec's codes, and codec=pcm, like a store of the aligned recipe, has samples. "
                "Give the recordings, and leave that setting out."
            )
        return settings

    def reads_phonemes(self, settings: S) -> bool:
        """Whether the model reads espeak-ng's phonemes, so that the data's text must be one that espeak-ng can read."""
        return settings.text.front_end().g2p

    def needed_seconds(self, settings: S) -> tuple[float, float] | None:
        """The least speech that is accepted, and the least that is advised, if the recipe can tell."""
        return None

    def check_records(self, settings: S, records: "ScannedRecords") -> None:
        """Refuse training data that the recipe cannot learn from, before any of it is encoded. Stores are not shown."""

    def check(self, data: str, settings: S, manifest: Path | None) -> dict[str, Any]:
        from vocable.corpus.check import check_speech

        def codec_for(records: Any) -> Codec:
            from vocable.tts.corpora import choose_codec

            return choose_codec(settings, self.codec_choice(settings), records, None, Ranks())

        front_end = settings.text.front_end()
        needs = self.reads_phonemes(settings), self.needed_seconds(settings)
        return check_speech(data, settings.data, manifest, settings.check, codec_for, front_end, *needs)

    def prepare(self, settings: S, store: Path, ranks: Ranks) -> dict[str, Any]:
        from vocable.tts.corpora import prepare_store

        corpus, codec = prepare_store(
            settings, self.codec_choice(settings), store, ranks, self.reads_phonemes(settings)
        )
        return store_summary(corpus, codec)

    def corpora(self, settings: S, stores: Path, ranks: Ranks, mixed: bool = True) -> "Corpora":
        """The run's data, prepared. With `mixed`, the sources of `data.mix` are read as speech too."""
        from vocable.tts.corpora import prepare_corpora

        choose, check = partial(self.codec_choice, settings), partial(self.check_records, settings)
        return prepare_corpora(settings, choose, stores, ranks, mixed, check, self.reads_phonemes(settings))

    @abstractmethod
    def backend(self, name: str, device: str) -> Backend:
        """Load a saved model's weights. Nothing on the way to speech imports torch before this does.

        `name` is a run folder, a model folder or a hub id, and `device` is as the user gave it, unchecked.
        """

    @abstractmethod
    def losses(self, backend: Any) -> "Losses":
        """Return what measures the losses of this recipe's `backend`."""

    def load(self, name: str, device: str) -> Voice:
        backend: Any = self.backend(name, device)

        def evaluate(data: Data, **options: Any) -> dict[str, Any]:
            from vocable.tts.evaluation import evaluate_speech

            return evaluate_speech(backend, self.losses(backend), data, **options)

        return self.voice_class(backend, find_model(name), partial(open_asr, device), evaluate)

    def check_generation(self, call: GenerateCall) -> SpeechCommand:
        return SpeechCommand(call, self.voice_class.request_class, self.supports, self.generate_config)

    def generate(self, call: GenerateCall, load: Callable[[], Any], keep_audio: bool) -> Any:
        return self.check_generation(call).run(load, keep_audio)

    def demo(self, out: Path, overrides: Overrides, train_demo: TrainDemo) -> dict[str, Any]:
        """`out` becomes a run, with the speech in its `demo` folder."""

        manifest = Path(str(files("vocable") / "demo_data" / "speech" / "train.jsonl"))
        note(
            "Training on bundled synthetic speech (espeak-ng). Expect words that you can make out, not a natural voice."
        )
        result = train_demo(self.name, out, manifest, None, self.demo_settings, overrides)
        model = self.load(str(out), "cpu")
        rows = [json.loads(line) for line in manifest.read_text(encoding="utf-8").splitlines()]
        spoken = []
        for text in list(dict.fromkeys(row["text"] for row in rows))[:_PHRASES_SPOKEN]:
            for speaker in dict.fromkeys(row["speaker"] for row in rows):
                path = out / "demo" / ("-".join([speaker, *re.findall(r"\w+", text.lower())]) + ".wav")
                try:
                    model.generate(**self.demo_request(text, speaker), seed=0).save(path)
                except CutOffError as error:
                    error.result.save(path)
                    warn(f"{path} is cut off, as the model has not yet learnt to end it.")
                spoken.append(str(path))
        note(f"Listen to the audio in {out / 'demo'}, and open {out / REPORT_FILE}")
        return {"run": result["run"], "audio": spoken}

    demo_settings: ClassVar[Overrides] = {}
    """On top of the tiny preset."""

    def demo_request(self, text: str, speaker: str) -> dict[str, Any]:
        return {"text": text, "speaker": speaker}
