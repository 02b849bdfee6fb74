"""The base of the backends that run in torch and speak through a codec. Training and `evaluate` use them too."""

import tempfile
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import torch

from vocable.audio.waveform import AudioPreprocessing
from vocable.config import Config
from vocable.corpus.prepared import SpeechCorpus, StoredTurn
from vocable.corpus.sampling import evenly_spaced_prompts
from vocable.data.config import SpeechDataConfig
from vocable.data.in_memory import data_path
from vocable.data.records import DEFAULT_SPEAKER, Clip
from vocable.ranks import Ranks
from vocable.speaking.backend import BATCH_SIZE, Backend, ContextTurn, Prompt, Supports, Take
from vocable.speaking.request import Prompter, is_empty
from vocable.speaking.scheduler import Scheduler
from vocable.speech.codecs.base import Codec
from vocable.tts.corpora import corpus_of, read_records
from vocable.tts.transcripts import as_spoken


class CodecBackend(Prompter, Backend[Any]):
    """A family must supply `synthesize`. The rest suits one that is given a text, a speaker and earlier turns."""

    supports = Supports()

    def __init__(
        self,
        codec: Codec,
        preprocessing: AudioPreprocessing,
        speakers: Sequence[str] | None,
        defaults: Config,
        device: torch.device,
    ) -> None:
        super().__init__(speakers, defaults)
        self.codec = codec
        self.preprocessing = preprocessing
        self.device = device

    @property
    def sample_rate(self) -> int:  # type: ignore[override]
        return self.codec.sample_rate

    def phonemes(self, prompt: Prompt) -> str | None:
        return self.front_end.model_input(prompt.text, prompt.language) if self.front_end.g2p else None

    def scheduler(self, size: int) -> Scheduler:
        """For the server: what speaks up to `size` prompts at once, as they come and go."""
        return Scheduler(self, size)

    def synthesize_all(self, prompts: Sequence[Prompt], config: Config) -> list[Take]:
        batches = (prompts[start : start + BATCH_SIZE] for start in range(0, len(prompts), BATCH_SIZE))
        return [take for batch in batches for take in self.synthesize(batch, config)]

    def encode_corpus(self, data: str, config: SpeechDataConfig, scratch: Path) -> SpeechCorpus:
        """`data` in this model's codes and words: itself if it is a store, else prepared in `scratch`."""
        records = read_records(data, config)
        corpus = corpus_of(data, records, scratch, self.codec, self.preprocessing, config.skip_bad, Ranks())
        return as_spoken(corpus, self.front_end)

    def read_corpus(self, data: str, config: SpeechDataConfig, scratch: Path) -> Sized:
        """`data` as this model is scored on it. Only a `SpeechCorpus` gives prompts too."""
        return self.encode_corpus(data, config, scratch)

    def read_source(self, context: Any) -> Any:
        """The last cell of a request, as `request` takes it. Here, earlier turns: a data file, or dicts."""
        if is_empty(context) or not self.supports.context:
            return super().read_source(context)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            corpus = self.encode_corpus(data_path(context), SpeechDataConfig(max_seconds=600), Path(scratch) / "store")
            return [
                ContextTurn(
                    turn.speaker, turn.text, corpus.codes(turn), files=[clip.path for clip in turn.recordings()]
                )
                for record in corpus
                for turn in record.turns
            ]

    def read_voice(self, path: Path, text: str) -> Any:
        """A recording to clone and its words, in place of what `read_source` gives."""
        [codes] = self.codec.encode([self.preprocessing.load(Clip(path), self.codec.sample_rate)])
        return [ContextTurn(DEFAULT_SPEAKER, text, codes, cloned=True)]

    def prompts(self, corpus: SpeechCorpus, count: int | None, seed: int) -> tuple[list[Prompt], list[StoredTurn]]:
        """What to say in place of `count` records (or all), and the real turns."""
        return evenly_spaced_prompts(corpus, count, seed)
