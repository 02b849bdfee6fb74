import math

import numpy as np
import pytest
import torch

from tests.support.voxinstruct import lively_model, tiny_layout
from vocable.recipes.voxinstruct.batches import Row, nar_batch, scored_batch
from vocable.recipes.voxinstruct.config import InstructSpeakConfig
from vocable.recipes.voxinstruct.filling import fill_codebooks
from vocable.recipes.voxinstruct.generation import CODES, UNITS, Draft, allowed_tokens, truncate, write_drafts

pytestmark = pytest.mark.models


def drafts(max_units=5):
    limits = {"max_units": max_units, "max_frames": 7, "room": 100}
    units = [2, 0, 3] if max_units else []
    return [
        Draft([9, 8, 7, 6], 1, language=2, **limits),
        Draft([3], 2, **limits),
        Draft([4, 5], 3, language=1, prompt_units=units, prompt_codes=[11, 0, 5, 5], **limits),
    ]


@torch.no_grad()
def greedy_by_full_passes(model, draft, config):
    """Upstream's method: up to three passes over the whole sequence for each token, here through the training path."""
    ids, sequence, first_frame = model.vocabulary, [model.vocabulary.begin], 10**6

    def last_logits(text, blank=False):
        tokens = np.array([0 if blank and n < first_frame else token for n, token in enumerate(sequence)])
        row = Row(text, tokens[:, None], first_frame, np.array([len(tokens) - 1]), np.array([0]))
        inputs = scored_batch([row], model.shapes).inputs
        del inputs["labels"]
        return model.logits(**inputs)[0]

    def best(logits, choices):
        return max(choices, key=lambda token: logits[token])

    sequence += [draft.language or best(last_logits(draft.text), [1, 2])]
    sequence += [ids.first_unit + unit for unit in draft.prompt_units]
    units, codes = [], []
    while len(units) < draft.max_units:
        guided = torch.lerp(last_logits([]), last_logits(draft.text), config.text_on_units)
        if (token := best(guided, [*range(ids.first_unit, ids.first_code), ids.end_of_units])) == ids.end_of_units:
            break
        sequence, units = [*sequence, token], [*units, token - ids.first_unit]
    first_frame = len(sequence) + 1
    sequence += [ids.end_of_units, *(ids.first_code + code for code in draft.prompt_codes)]
    while len(codes) < draft.max_frames:
        guided = torch.lerp(last_logits([]), last_logits(draft.text), config.text_on_codes)
        if model.shapes.units:
            guided = torch.lerp(last_logits(draft.text, blank=True), guided, config.units_on_codes)
        token = best(guided, [*range(ids.first_code, ids.begin), *[ids.end_of_codes] * bool(codes)])
        if token == ids.end_of_codes:
            break
        sequence, codes = [*sequence, token], [*codes, token - ids.first_code]
    return sequence[1], units, codes


@pytest.mark.parametrize(
    ("shapes", "scales"),
    [({}, (1.5, 3, 2)), ({}, (1, 1, 1)), ({}, (1, 1, 4)), ({"text_slots": 9}, (2, 3, 1.5)), ({"units": 0}, (2, 3, 2))],
)
def test_one_cached_batch_equals_three_full_passes_a_token(shapes, scales):
    model = lively_model("ar", tiny_layout(**shapes))
    names = ("text_on_units", "text_on_codes", "units_on_codes")
    config = InstructSpeakConfig(temperature=0, **dict(zip(names, scales, strict=True)))
    written = drafts(5 if model.shapes.units else 0)
    expected = [greedy_by_full_passes(model, draft, config) for draft in written]
    write_drafts(model, written, config)
    assert [(draft.language, draft.units, draft.codes) for draft in written] == expected


def test_a_sampled_row_is_the_same_alone_and_in_a_batch():
    model, config = lively_model("ar", tiny_layout()), InstructSpeakConfig(temperature=3)
    together, alone = drafts(), drafts()
    write_drafts(model, together, config)
    for draft in alone:
        write_drafts(model, [draft], config)
    assert together == alone


def test_sampling_allows_exactly_the_units_or_the_codes_and_their_end():
    allowed = allowed_tokens(tiny_layout(units=500, codebook_size=1024).vocabulary)
    assert allowed[UNITS].nonzero()[:, 0].tolist() == [*range(3, 503), 1528]
    assert allowed[CODES].nonzero()[:, 0].tolist() == [*range(503, 1527), 1529]


def test_hot_sampling_reaches_every_unit_and_code_and_nothing_else():
    written = [Draft([3], seed, max_units=8, max_frames=8, room=100) for seed in range(30)]
    config = InstructSpeakConfig(temperature=1e3, top_k=None, unit_top_k=None, top_p=1, text_on_codes=1)
    write_drafts(lively_model("ar", tiny_layout()), written, config)
    assert {unit for draft in written for unit in draft.units} == set(range(6))
    assert {code for draft in written for code in draft.codes} == set(range(12))
    assert all(draft.ended_units or len(draft.units) == 8 for draft in written)
    assert {draft.ended_units for draft in written} == {draft.ended for draft in written} == {True, False}


def test_truncation_is_top_k_then_top_p():
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    logits = torch.randn(20, 40, generator=torch.Generator().manual_seed(0)) * 2
    expected = TopPLogitsWarper(0.8)(None, TopKLogitsWarper(7)(None, logits))
    assert torch.equal(truncate(logits, torch.full((20,), 7), 0.8), expected)


@torch.no_grad()
def fill_by_training_passes(model, row, prompt, passes):
    tokens, ids = row.tokens.copy(), model.vocabulary
    frames = list(range(row.first_frame + prompt, len(tokens) - 1))
    tokens[frames[0] :, 1:] = 0
    for codebook in (1, 2):
        for done in range(1, passes + 1):
            hidden = np.array([place for place in frames if not tokens[place, codebook]], int)
            inputs = nar_batch([Row(row.text, tokens, row.first_frame, hidden, hidden, codebook)], model.shapes).inputs
            del inputs["labels"], inputs["mask_ratios"]
            confidence, codes = model.logits(**inputs)[:, :12].softmax(1).max(1)
            total = math.ceil(len(frames) * (1 - math.cos(math.pi * done / 2 / passes)))
            for index in confidence.argsort(descending=True)[: total - len(frames) + len(hidden)]:
                tokens[hidden[index], codebook] = ids.first_code + codes[index]
        tokens[-1, codebook] = ids.end_of_codes
    return tokens[frames] - ids.first_code


@pytest.mark.parametrize("passes", [1, 4])
def test_nar_fixes_the_most_confident_positions_first_and_gives_only_codes(passes):
    layout, random = tiny_layout(), np.random.default_rng(0)
    model = lively_model("nar", layout)
    with torch.no_grad():
        model.heads[:, 12:] *= 100  # The marker classes would win, were they allowed.
    lengths, prompts = [11, 1, 7], [0, 0, 3]
    rows = [Row([n, 2], *layout.sequence(1, np.array([3]), random.integers(12, size=(n, 3)))) for n in lengths]
    for codes, row, prompt in zip(fill_codebooks(model, rows, prompts, passes), rows, prompts, strict=True):
        assert codes.tolist() == fill_by_training_passes(model, row, prompt, passes).tolist()
        assert 0 <= codes.min() <= codes.max() < 12


def test_given_the_codecs_vectors_nar_takes_the_code_with_the_least_expected_error():
    layout, random = tiny_layout(codebooks=2), np.random.default_rng(0)
    model, vectors = lively_model("nar", layout), torch.from_numpy(random.normal(size=(2, 12, 3))).float()
    tokens, first = layout.sequence(1, np.array([3]), random.integers(12, size=(30, 2)))
    tokens[first:, 1] = 0
    frames = np.arange(first, first + 30)
    row = Row([4], tokens, first, frames, frames)
    inputs = nar_batch([row], layout.shapes).inputs
    del inputs["labels"], inputs["mask_ratios"]
    shares = model.logits(**inputs)[:, :12].softmax(1)
    expected_errors = shares @ torch.cdist(vectors[1], vectors[1]).square()
    [codes] = fill_codebooks(model, [row], [0], 1, vectors)
    assert codes[:, 1].tolist() == expected_errors.argmin(1).tolist() != shares.argmax(1).tolist()


def test_the_nearest_code_is_found_in_full_precision_under_autocast():
    layout, random = tiny_layout(codebooks=2), np.random.default_rng(0)
    model, vectors = lively_model("nar", layout), torch.from_numpy(random.normal(size=(2, 12, 3))).float()
    row = Row([4], *layout.sequence(1, np.array([3]), random.integers(12, size=(30, 2))))
    with torch.autocast("cpu", torch.bfloat16):
        [codes], [far_from_zero] = (fill_codebooks(model, [row], [0], 1, vectors + shift) for shift in (0, 30))
    assert codes.tolist() == far_from_zero.tolist()
