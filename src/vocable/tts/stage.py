"""What the stages of the speech recipes share: their sources, their samples, and scoring a model outside training."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.corpus.prepared import SpeechCorpus
from vocable.data.config import MAIN, VALID, DataConfig
from vocable.data.problems import raise_or_warn
from vocable.engine.stage import Batch, Evaluation, Stage
from vocable.engine.step import measure
from vocable.errors import UserError
from vocable.nn.guided_attention import TERM, Guide
from vocable.speaking.model_text import ModelText
from vocable.tts.codec_backend import CodecBackend
from vocable.tts.samples import MAXIMIZED, Samples
from vocable.tts.scoring import WER
from vocable.tts.token_alignment import Span, TokenAligner
from vocable.tts.transcripts import trained_text


def check_rows(rows: Mapping[str, Any], skip_bad: bool) -> None:
    """Report the records that gave no rows, and refuse a source that has none."""
    raise_or_warn([problem for source in rows.values() for problem in source.problems], skip_bad)
    if empty := [name for name, source in rows.items() if not len(source.costs)]:
        raise UserError(f"No record of the {empty[0]} data fits the model.")


class SpeechStage(Stage):
    maximized: tuple[str, ...] = MAXIMIZED
    _aligner: TokenAligner | None = None

    def __init__(self, rows: Mapping[str, Any], data: DataConfig, samples: Samples | None) -> None:
        """`rows` has each source's by its name, with `costs`, `fingerprint()`, and `usable()` for their records."""
        self.rows, self.samples = rows, samples or Samples()
        self.scores = self.samples.scores
        self.samples.held_out = VALID in rows and getattr(rows[VALID], "has_speech", True)
        self.evaluate_first = bool(self.samples.count or self.samples.sentences)
        self.has_final_scores = WER in self.scores and self.samples.held_out
        self.set_sources(rows, data)

    def spans(self, source: Any, row: int) -> Iterable[Span]:
        """The utterances that a row trains, in a family whose attention can be guided."""
        raise NotImplementedError

    def guide_attention(self, weight: float, codebook_size: int) -> None:
        """Add the loss of guided attention, unless its weight is 0."""
        if not weight:
            return
        self.terms, self.auxiliary = {**self.terms, TERM: weight}, (TERM,)
        rows = np.random.default_rng(0).permutation(len(self.rows[MAIN].costs)).tolist()
        self._aligner = TokenAligner((span for row in rows for span in self.spans(self.rows[MAIN], row)), codebook_size)

    def with_guide(self, batch: Batch, spans: Iterable[Iterable[Span]]) -> Batch:
        """`spans` are those of each row of the pack. They are read only if attention is guided."""
        if self._aligner is None:
            return batch
        rows = zip(spans, batch.inputs["packing"].bounds.tolist(), strict=False)
        shifted = [span.shifted(start) for row, start in rows for span in row]
        count = sum(len(span.speech) for span in shifted)
        guide = Guide(*map(torch.from_numpy, self._aligner.targets(shifted)))
        return Batch({**batch.inputs, "guide": guide}, {**batch.counts, TERM: count})

    @cached_property
    def text(self) -> ModelText:
        """Rows that came as tokens have no text to measure."""
        usable = (source.usable() for name, source in self.rows.items() if name != VALID and hasattr(source, "usable"))
        return trained_text(corpus for corpus in usable if isinstance(corpus, SpeechCorpus))

    def save_model(self, model: Any, folder: Path) -> None:
        """A family adds its own files."""
        self.text.write(folder)

    @abstractmethod
    def backend(self, model: Any, device: torch.device) -> CodecBackend: ...

    def sampled_records(self) -> Any:
        """Return the records whose texts are spoken at each evaluation."""
        return self.rows[VALID if VALID in self.rows else MAIN].usable()

    def evaluate(self, model: Any, losses: Mapping[str, float], device: torch.device) -> Evaluation:
        backend = self.backend(model, device)
        backend.text = self.text
        return self.samples.speak(backend, self.sampled_records())

    def final_scores(self, model: Any, device: torch.device) -> Mapping[str, float]:
        backend = self.backend(model, device)
        backend.text = self.text
        return self.samples.final_scores(backend, self.sampled_records())

    def losses(self, model: Any, device: torch.device) -> dict[str, float]:
        """Return the losses of a finished model, on the validation source."""
        assert self.valid is not None
        return measure(self, model, self.valid, device)
