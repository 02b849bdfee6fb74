"""Comparing a model with what upstream's own code made of it: see scripts/voxinstruct_reference.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from vocable.data.config import SpeechDataConfig
from vocable.recipes.voxinstruct.batches import NO_DROPS, Row, ar_row, nar_batch, scored_batch
from vocable.recipes.voxinstruct.config import InstructSpeakConfig
from vocable.recipes.voxinstruct.filling import fill_codebooks
from vocable.recipes.voxinstruct.generation import CODES, UNITS, GuidedDecoder
from vocable.recipes.voxinstruct.layout import SEMANTIC
from vocable.recipes.voxinstruct.metadata import import_metadata
from vocable.recipes.voxinstruct.saved_model import open_model
from vocable.recipes.voxinstruct.utterances import Utterances

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
_BANNED = -1e5


def unpack(folder):
    """`pretrained` has a tiny random model that upstream saved, and `outputs.npz` what it made of `data`."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "upstream.zip", folder)
    return folder


def opened(folder):
    return open_model(str(folder), torch.device("cpu"))


def read_checkpoint(root, stage):
    return torch.load(root / "pretrained" / "checkpoint" / f"{stage}_1800k.pyt", weights_only=False)


class Comparison:
    def __init__(self, model, metadata, outputs, store):
        self.saved, self.theirs = opened(model), dict(np.load(outputs))
        description = self.saved.description
        self.layout = description.layout
        corpus = import_metadata(metadata, store, description.codec, description.units, SpeechDataConfig())
        utterances = Utterances(corpus, self.layout)
        self.items = [utterances[row] for row in range(len(utterances))]
        self.texts = self.layout.text_tokens([item.instructions[0] for item in self.items])

    def sequences(self):
        theirs = self.theirs
        assert len(self.items) == len(theirs["ar.lengths"])
        for row, item in enumerate(self.items):
            assert self.texts[row] == theirs["ar.text"][row, : theirs["ar.text_lengths"][row]].tolist()
            np.testing.assert_array_equal(item.tokens, theirs["ar.tokens"][row, : theirs["ar.lengths"][row]])
            assert item.first_frame == (theirs["ar.segments"][row] == 1).sum()

    @torch.no_grad()
    def _scores(self, stage, batch, order):
        """`order` gives the place of each of our scored positions among theirs."""
        model, theirs = self.saved.load_stage(stage).eval(), self.theirs
        inputs = {name: item for name, item in batch.inputs.items() if name not in ("labels", "mask_ratios")}
        logits = model.logits(**inputs)[:, :: theirs["column_step"]]
        np.testing.assert_allclose(logits, theirs[f"{stage}.logits"][order], **CLOSE)
        np.testing.assert_array_equal(batch.inputs["labels"], theirs[f"{stage}.labels"][order])
        loss = model(**batch.inputs)["cross_entropy"] / batch.counts["cross_entropy"]
        assert loss.item() == pytest.approx(theirs[f"{stage}.loss"], rel=1e-5)

    def ar(self):
        rows = [ar_row(item, self.layout, NO_DROPS, np.random.default_rng(0)) for item in self.items]
        self._scores("ar", scored_batch(rows, self.layout.shapes), slice(None))

    def nar(self):
        """Under the masks that upstream drew."""
        theirs, rows = self.theirs, []
        for row, item in enumerate(self.items):
            codebook, scored = int(theirs["nar.codebooks"][row]), np.flatnonzero(theirs["nar.scored"][row])
            labels = item.tokens[scored, codebook] - self.layout.vocabulary.first_code
            shown = theirs["nar.shown"][row, : len(item.tokens)]
            rows.append(Row(self.texts[row], shown, item.first_frame, scored, labels, codebook))
        codebooks = theirs["nar.codebooks"].repeat(theirs["nar.scored"].sum(1))
        self._scores("nar", nar_batch(rows, self.layout.shapes), np.argsort(codebooks, kind="stable"))

    @torch.no_grad()
    def guidance(self):
        item, theirs = self.items[0], self.theirs
        config = InstructSpeakConfig(text_on_units=1.5, text_on_codes=3, units_on_codes=1.5)
        decoder = GuidedDecoder(self.saved.load_stage("ar").eval(), self.texts[:1], len(item.tokens), config)
        guided = []
        for position, token in enumerate(item.tokens[:-1, 0]):
            segment = SEMANTIC + (position >= item.first_frame)
            phase = UNITS if position < item.first_frame - 1 else CODES
            branches = decoder.read(torch.tensor([[token]]), torch.tensor([[segment]]))
            guided.append(decoder.guide(branches, torch.tensor([phase]))[0, :: theirs["column_step"]])
        allowed = theirs["guided_logits"] != _BANNED
        np.testing.assert_allclose(torch.stack(guided[1:]).numpy()[allowed], theirs["guided_logits"][allowed], **CLOSE)

    def filling(self):
        """Of the second codebook. Upstream then reads its own guess at the end marker, which random weights miss."""
        item = self.items[0]
        row = Row(self.texts[0], item.tokens, item.first_frame)
        [codes] = fill_codebooks(self.saved.load_stage("nar").eval(), [row], [0], 1)
        np.testing.assert_array_equal(codes[:, :2], self.theirs["filled"][:, :2])


CHECKS = ("sequences", "ar", "nar", "guidance", "filling")
