from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.voxinstruct import lively_model, tiny_layout
from vocable.recipes.voxinstruct.batches import Row, nar_batch, scored_batch
from vocable.recipes.voxinstruct.filling import fill_codebooks

pytestmark = pytest.mark.models
LAYOUT = tiny_layout()


def row_of(frames, text=(5, 6, 7)):
    """Scored at its first frame."""
    codes = np.random.default_rng(frames).integers(12, size=(frames, 3))
    tokens, first_frame = LAYOUT.sequence(1, np.array([1, 4]), codes)
    return Row(list(text), tokens, first_frame, np.array([first_frame]), np.array([3]))


def with_another_last_frame(row):
    tokens, first = row.tokens.copy(), LAYOUT.vocabulary.first_code
    tokens[-2] = first + (tokens[-2] - first + 1) % 12
    return replace(row, tokens=tokens)


@torch.no_grad()
def logits(model, batch, device="cpu"):
    inputs = {name: item.to(device) if hasattr(item, "to") else item for name, item in batch.inputs.items()}
    return model.logits(**{name: item for name, item in inputs.items() if name not in ("labels", "mask_ratios")})


def assert_bidirectional_within_rows(rows, size, training=False, device="cpu"):
    model = lively_model("nar", LAYOUT).train(training).to(device)
    before = logits(model, nar_batch(rows, LAYOUT.shapes, size), device)
    after = logits(model, nar_batch([with_another_last_frame(rows[0]), *rows[1:]], LAYOUT.shapes, size), device)
    assert (before[0] - after[0]).abs().max() > 1e-3
    assert torch.equal(before[1:], after[1:])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("size", [None, 400])
@pytest.mark.parametrize("frames", [[6], [6, 3, 9], [150, 4]], ids=["alone", "sharing-a-mask", "a-call-each"])
def test_nar_attention_is_bidirectional_and_stays_within_its_row(frames, size, training):
    assert_bidirectional_within_rows([row_of(count) for count in frames], size, training)


def test_nar_asks_the_packed_kernel_for_both_directions(monkeypatch):
    windows = []

    def kernel(query, *_, window_size, **__):
        windows.append(window_size)
        return query

    monkeypatch.setattr("vocable.nn.attention._has_varlen_kernel", lambda *_: True)
    monkeypatch.setattr("vocable.nn.attention.varlen_attn", kernel)
    model = lively_model("nar", LAYOUT)
    logits(model, nar_batch([row_of(6), row_of(3)], LAYOUT.shapes))
    fill_codebooks(model, [row_of(6), row_of(3)], [0, 0], 2)
    assert set(windows) == {(-1, -1)}


@pytest.mark.gpu
def test_nar_attention_is_bidirectional_in_the_packed_kernel():
    with torch.autocast("cuda", torch.bfloat16):
        assert_bidirectional_within_rows([row_of(6), row_of(3), row_of(9)], 400, device="cuda")


def test_nar_decoding_reads_later_frames():
    model, row, states = lively_model("nar", LAYOUT), row_of(6), []
    model.stack.norm.register_forward_hook(lambda _, __, output: states.append(output[0, 0]))
    for version in (row, with_another_last_frame(row)):
        fill_codebooks(model, [version, row_of(9)], [0, 0], 1)
    assert (states[0] - states[2]).abs().max() > 1e-3


def test_ar_attention_is_causal():
    model, row = lively_model("ar", LAYOUT), row_of(6)
    row = replace(row, scored=np.arange(len(row.tokens)))
    before, after = (logits(model, scored_batch([item], LAYOUT.shapes)) for item in (row, with_another_last_frame(row)))
    assert ((before - after).abs().amax(1) > 1e-6).tolist() == [False] * 10 + [True] * 2


@pytest.mark.parametrize(("stage", "collate"), [("ar", scored_batch), ("nar", nar_batch)])
def test_every_weight_gets_a_gradient_even_with_no_instruction(stage, collate):
    model = lively_model(stage, LAYOUT).train()
    model(**collate([row_of(4, text=())], LAYOUT.shapes).inputs)["cross_entropy"].backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())
    assert not model.tokens.weight.grad[0].any()


def test_the_logged_terms_are_those_of_the_logits():
    model, row = lively_model("nar", LAYOUT), row_of(49)
    row = replace(row, scored=np.arange(5, 45), labels=np.arange(40) % 12)
    batch = nar_batch([row], LAYOUT.shapes)
    scores = logits(model, batch).log_softmax(1).numpy()
    right = scores[np.arange(40), row.labels]
    ranks = (scores > right[:, None]).sum(1)
    expected = {"cross_entropy": -right.sum(), "top1_accuracy": (ranks < 1).sum(), "top10_accuracy": (ranks < 10).sum()}
    terms = {name: value.item() for name, value in model(**batch.inputs).items()}
    assert terms == pytest.approx({**expected, "mask_ratio": 0.8}, rel=1e-5)
