"""What `preset=reader` adds: phonemes, guided attention, and first weights from the codec."""

import subprocess

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

import vocable
from tests.support.phonemes import needs_espeak
from tests.support.speech import WORDS, read_jsonl
from vocable.nn.guided_attention import Guide
from vocable.speech.codecs.base import open_codec
from vocable.tts.code_embeddings import CodeEmbeddings
from vocable.tts.stage import SpeechStage
from vocable.tts.token_alignment import Span, TokenAligner

RECIPES = ["csm", "orpheus", "voxinstruct"]
QUICK = {"train.steps": 2, "train.eval_every": 2, "train.tokens_per_step": 200, "samples": 0}


def test_the_guides_loss_is_the_cross_entropy_of_two_heads_attention_among_the_words():
    torch.manual_seed(0)
    queries, keys = torch.randn(2, 3, 1, 4, 20, 8)
    speech, text = [[4, 5, 6], [15, 16]], [[0, 1, 2], [11, 12]]
    said = [[0, 1, 2], [0, 1]]
    targets = torch.zeros(2, 3, 3)
    expected = 0.0
    for row in range(2):
        for frame, (position, token) in enumerate(zip(speech[row], said[row], strict=True)):
            targets[row, frame, token] = 1
            for layer in (1, 2):
                for head in (0, 1):
                    scores = keys[layer, 0, head, text[row]] @ queries[layer, 0, head, position] / 8**0.5
                    expected -= scores.log_softmax(0)[min(token + head, len(text[row]) - 1)] / 4
    guide = Guide(
        torch.tensor([[4, 5, 6], [15, 16, 0]]), torch.tensor([[0, 1, 2], [11, 12, 0]]), torch.tensor([3, 2]), targets
    )
    for layer in range(3):
        guide.observe(layer, queries[layer], keys[layer])
    assert float(guide.loss()) == pytest.approx(float(expected), rel=1e-5)


def test_the_aligner_finds_which_token_each_frame_says():
    random = np.random.default_rng(0)
    spans, truths = [], []
    for _ in range(200):
        tokens = random.permutation(12)[: random.integers(4, 9)]
        truths.append(np.repeat(np.arange(len(tokens)), random.integers(1, 8, len(tokens))))
        codes = 3 * tokens[truths[-1]] + random.integers(0, 3, len(truths[-1]))
        spans.append(Span([*tokens, 99], codes[:, None], 0, range(len(codes) + 1)))
    found = TokenAligner(spans, 36).align(spans).argmax(2)
    right = np.concatenate([row[: len(truth)] == truth for row, truth in zip(found, truths, strict=True)])
    assert right.mean() > 0.95
    assert all(row[len(truth)] == len(span.tokens) - 1 for row, truth, span in zip(found, truths, spans, strict=True))


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_guide_points_from_each_utterances_speech_to_its_words(recipe, tones_store, tmp_path, monkeypatch):
    seen, with_guide = [], SpeechStage.with_guide

    def watched(stage, batch, spans):
        spans = [list(row) for row in spans]
        seen.append((stage.name, batch.inputs, spans))
        return with_guide(stage, batch, spans)

    monkeypatch.setattr(SpeechStage, "with_guide", watched)
    settings = {**QUICK, "preset": "tiny", "model.guided_attention": 1.0, "model.init_from_codec": True}
    if recipe != "voxinstruct":
        settings |= {"data.speaker_context": True, "model.history_noise": 0}
    vocable.train(recipe, data=tones_store, out=tmp_path, settings=settings)
    tokenizer = Tokenizer.from_file(str(tmp_path / "model" / "tokenizer.json"))
    checked = 0
    for name, inputs, spans in seen:
        ids = tokens_in_pack(recipe, inputs)
        for row, start in zip(spans, inputs["packing"].bounds.tolist(), strict=False):
            for span in (span.shifted(start) for span in row):
                assert tokenizer.decode(list(span.tokens)).rstrip('"”') in WORDS
                assert ids[span.first_token :][: len(span.tokens)].tolist() == list(span.tokens)
                if name != "nar":
                    assert (predicted_codes(recipe, inputs, span) - span.codes[:, 0]).std() == 0
                checked += 1
    assert checked > 4
    assert "attention_loss" in (tmp_path / "metrics.jsonl").read_text()


def tokens_in_pack(recipe, inputs):
    if recipe != "voxinstruct":
        return inputs["text" if recipe == "csm" else "ids"].flatten()
    ids = torch.zeros(len(inputs["tokens"]), dtype=torch.int64)
    ids[inputs["text_positions"]] = inputs["text"][inputs["text_mask"]]
    return ids


def predicted_codes(recipe, inputs, span):
    """The first codebook's ids that the span's positions are scored on."""
    places = torch.tensor(span.speech[: -1 : (len(span.speech) - 1) // len(span.codes)])
    if recipe == "csm":
        return inputs["labels"][places].numpy()
    scored = inputs["positions" if recipe == "orpheus" else "scored"]
    return inputs["labels"][torch.searchsorted(scored, places)].numpy()


def test_first_embeddings_keep_the_distances_between_the_codecs_sounds(tones_store):
    codec = open_codec(tones_store, torch.device("cpu"))
    sounds, embeddings = codec.code_vectors()[0], CodeEmbeddings(codec).inputs(96)[0]
    assert np.corrcoef(torch.pdist(sounds), torch.pdist(embeddings))[0, 1] > 0.99


@needs_espeak
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_reader_trains_on_and_speaks_from_espeaks_phonemes(recipe, tones, tones_store, tmp_path, cli, monkeypatch):
    said = subprocess.run(["espeak-ng", "-q", "--ipa", "-v", "en-us", "down"], capture_output=True, text=True)
    read, with_guide = [], SpeechStage.with_guide

    def watched(stage, batch, rows):
        read.append(tokens_in_pack(recipe, batch.inputs).tolist())
        return with_guide(stage, batch, rows)

    monkeypatch.setattr(SpeechStage, "with_guide", watched)
    rows = [{**row, "text": "down"} for row in read_jsonl(tones)[:4]]
    settings = {**QUICK, "preset": "reader", "codec_path": tones_store, "codebooks": 4, "data.valid_fraction": 0}
    vocable.train(recipe, data=rows, out=tmp_path / "run", settings=settings)
    tokenizer = Tokenizer.from_file(str(tmp_path / "run" / "model" / "tokenizer.json"))
    assert all(said.stdout.strip() in tokenizer.decode(ids) and "down" not in tokenizer.decode(ids) for ids in read)

    plan = cli("generate", tmp_path / "run", "--text", "down", "--speaker", "ann", "--dry-run", "--json")
    assert said.stdout.strip() in plan.json["parts"][0]["phonemes"]
    assert len(vocable.load(tmp_path / "run").generate(text="down", speaker="ann", seed=0, max_seconds=0.1).audio)
    with pytest.raises(vocable.UserError, match="reads phonemes"):
        vocable.export(tmp_path / "run", out=tmp_path / "export")
