"""A voice with its own vocoder: its graph, what it can be told, and its Piper export."""

import json
import subprocess
import sys
import tarfile

import numpy as np
import onnx
import parselmouth
import pytest
import soundfile
import torch

import vocable
from tests.contract.cases.aligned import CASE
from tests.support.speech import RATE, SPEAKERS, read_jsonl, tone, write_jsonl
from vocable import UserError
from vocable.nn.weights import read_tensors
from vocable.ranks import Ranks
from vocable.recipes.aligned.demo import SENTENCES
from vocable.recipes.aligned.pitch import VOICING
from vocable.recipes.aligned.saved_model import ModelFolder
from vocable.recipes.aligned.vocoder.model import VocoderModel
from vocable.speaking.backend import Delivery, Prompt
from vocable.speaking.onnx_backend import open_graph
from vocable.text.symbols import Alphabet
from vocable.training.resolving import resolve_settings

ANN = {"speaker": "ann", "temperature": 0}


@pytest.fixture(scope="module")
def model(tones_voice):
    return vocable.load(tones_voice)


@pytest.fixture(scope="module")
def export(tones_voice, tmp_path_factory):
    out = tmp_path_factory.mktemp("piper") / "our-pair"
    vocable.export(tones_voice, out=out)
    return out


def hertz(audio):
    pitch = parselmouth.Sound(audio.astype(float), 24000).to_pitch().selected_array["frequency"]
    return pitch[pitch > 0]


def piper_inputs(ids, scales=(0.667, 1, 0.8)):
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
        "sid": np.array([0]),
    }


def test_speaking_imports_no_training_code(tones_voice, tmp_path):
    words = ["generate", str(tones_voice), "--text", "up", "--speaker", "ann", "--out", str(tmp_path / "up.wav")]
    command = [sys.executable, "-X", "importtime", "-m", "vocable", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "onnxruntime" in imported and soundfile.info(tmp_path / "up.wav").samplerate == 24000
    assert not imported & {"torch", "transformers", "pyarrow", "onnx", "vocable.corpus", "vocable.engine.stage"}


def test_the_saved_graph_computes_what_trainings_samples_do(tones_voice, model, tmp_path):
    recipe, settings = resolve_settings(str(tones_voice / "config.yaml"), {})
    [stage] = recipe.stages(settings, tmp_path, Ranks())
    in_torch = stage.backend(ModelFolder(str(tones_voice)).load_model(VocoderModel), torch.device("cpu"))
    prompts = [Prompt("high and long, level? down! up", "bob", 7), Prompt("up", "ann", 2**62)]
    for ours, saved in zip(*(one.synthesize(prompts, one.defaults) for one in (in_torch, model.backend)), strict=True):
        assert ours.words == saved.words and np.abs(saved.audio).max() > 0.05
        np.testing.assert_allclose(ours.audio, saved.audio, atol=2e-3)


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_speed_pitch_and_volume_each_change_only_their_own(model, speaker):
    usual, slow, high, soft = (
        model.generate("level", speaker=speaker, temperature=0, **setting).audio
        for setting in ({}, {"speed": 0.5}, {"pitch": 4}, {"volume": 0.5})
    )
    assert len(usual) / 24000 == pytest.approx(len(tone("level", speaker)) / RATE, abs=0.2)
    assert len(slow) > 1.5 * len(usual) and len(high) == len(usual)
    pitches = [np.median(hertz(audio)) / SPEAKERS[speaker] for audio in (usual, slow, high)]
    assert pitches == pytest.approx([1.2, 1.2, 1.2 * 2 ** (4 / 12)], rel=0.08)
    np.testing.assert_allclose(soft, usual / 2, atol=1e-5)


def test_fast_speech_is_the_usual_speech_in_less_time(model):
    text = "high and long down up level"
    usual, fast = (model.generate(text, speaker="ann", temperature=0, speed=speed) for speed in (1, 2))
    lengths = [speech.words[-1].end - speech.words[0].start for speech in (usual, fast)]
    assert lengths[0] / lengths[1] == pytest.approx(2, rel=0.05)
    assert all(word.end > word.start for word in fast.words)
    for measure, tolerance in ((lambda audio: np.median(hertz(audio)), 0.08), (np.std, 0.2)):
        assert measure(fast.audio) == pytest.approx(measure(usual.audio), rel=tolerance)


def test_a_take_starts_and_ends_in_silence(model):
    [take] = model.backend.synthesize([Prompt("down", "ann", 0)], model.backend.defaults)
    assert np.abs(take.audio[:12]).max() < 1e-3 and np.abs(take.audio[-12:]).max() < 1e-3


def test_a_stream_adds_up_to_what_generate_gives_with_the_same_word_times(model):
    text = "high and long level down up. Up and down."
    whole, stream = model.generate(text, speaker="bob", seed=3), model.stream(text, speaker="bob", seed=3)
    assert np.array_equal(np.concatenate(list(stream)), whole.audio) and list(stream.words) == list(whole.words)
    times = [time for word in whole.words for time in (word.start, word.end)]
    assert times == sorted(times) and len(whole.words) == 9 and times[-1] <= whole.seconds


def test_a_words_delivery_sets_its_pause_and_its_length(model):
    config = model.backend.defaults.model_copy(update={"temperature": 0})
    deliveries = [(), (Delivery(pause=1.0), Delivery(rate=0.5))]
    usual, told = model.backend.synthesize([Prompt("level down", "ann", 0, delivery=one) for one in deliveries], config)
    assert told.words[1].start - told.words[0].end == pytest.approx(1.0, abs=0.011)
    assert told.words[1].end - told.words[1].start == pytest.approx(
        2 * (usual.words[1].end - usual.words[1].start), abs=0.03
    )
    middle = round((told.words[0].end + 0.5) * 24000)
    assert not told.audio[middle - 1000 : middle + 1000].any()


def test_a_question_rises_though_the_recordings_had_none_unless_it_has_a_question_word(model):
    def last_semitones(text):
        return 12 * np.log2(np.median(hertz(model.generate(text, **ANN).audio)[-8:]))

    assert last_semitones("level down?") > last_semitones("level down.") + 3
    assert np.array_equal(model.generate("how down?", **ANN).audio, model.generate("how down.", **ANN).audio)
    assert not np.array_equal(model.generate("down!", **ANN).audio, model.generate("down.", **ANN).audio)


def test_an_unknown_letter_is_said_as_the_nearest_in_vocable_and_in_the_graph(model, export, capsys):
    assert np.array_equal(model.generate("lével", **ANN).audio, model.generate("level", **ANN).audio)
    assert "is said as 'e'" in capsys.readouterr().err
    graph = open_graph(next(export.glob("*.onnx")))
    unknown, known = (graph(piper_inputs(Alphabet().encode(text)))[0] for text in ("^ub$", "^uv$"))
    assert np.array_equal(unknown, known)


def test_a_base_passes_on_its_weights_and_takes_new_letters_and_a_new_voice(tones_voice, tones, tmp_path):
    rows = [{**row, "speaker": "cy", "text": row["text"].replace("up", "ub")} for row in read_jsonl(tones)[:4]]
    rows[1]["text"] = "дown"
    settings = {"model.base": tones_voice, "train.steps": 1, "train.lr": 0, "samples": 0, "data.valid_fraction": 0}
    vocable.train("aligned", data=write_jsonl(tmp_path / "new.jsonl", rows), out=tmp_path / "run", settings=settings)
    before, after = (read_tensors(folder / "model/model.safetensors") for folder in (tones_voice, tmp_path / "run"))
    changed = {name.split(".")[-2:][0] for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"points", "next_mark", "speakers", "pitch_statistics", "kinds"}
    points, (b, v) = "acoustic.embedding.points.weight", Alphabet().encode("bv")
    assert np.array_equal(after[points][b], before[points][v]) and len(after[points]) == len(before[points]) + 1
    assert vocable.generate(tmp_path / "run", text="дown").seconds > 0


@pytest.mark.parametrize("on_hub", [False, True])
def test_a_base_that_reads_letters_is_not_trained_on_a_lexicons_ipa(tones_voice, tones, tmp_path, monkeypatch, on_hub):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tones_voice / "model")
    (tmp_path / "lexicon.txt").write_text("up\t/ʌp/\ndown\tdoun\n", encoding="utf-8")
    settings = {
        "preset": "tiny",
        "data": {"train": str(tones), "valid_fraction": 0},
        "model": {"base": "ann/voice" if on_hub else str(tones_voice)},
        "text": {"lexicon": str(tmp_path / "lexicon.txt")},
    }
    recipe, settings = resolve_settings("aligned", settings)
    corpus = recipe.corpora(settings, tmp_path / "store", Ranks()).train
    words = {word for record in corpus for word in record.turns[0].text.split()}
    assert {"up", "doun"} <= words and not any("ʌ" in word for word in words)


def test_a_recipe_of_codes_refuses_a_store_of_samples(tones, tmp_path):
    vocable.prepare("aligned", tones, out=tmp_path / "store", settings={"preset": "tiny", **CASE.settings})
    with pytest.raises(UserError, match="Give the recordings"):
        vocable.train("csm", data=tmp_path / "store", out=tmp_path / "run", settings={"preset": "tiny"})


def test_the_export_has_pipers_inputs_and_files_and_no_path(export, tones_voice):
    name = "en_US-our_pair-medium"
    saved, config = onnx.load(export / f"{name}.onnx"), json.loads((export / f"{name}.onnx.json").read_text())
    onnx.checker.check_model(saved)
    assert [item.name for item in saved.graph.input] == ["input", "input_lengths", "scales", "sid"]
    assert [(item.domain, item.version) for item in saved.opset_import] == [("", 15)]
    assert (config["dataset"], config["phoneme_type"], config["speaker_id_map"]) == (name, "text", {"ann": 0, "bob": 1})
    id_map = config["phoneme_id_map"]
    assert {len(key) for key in id_map} == {1} and id_map["U"] == id_map["u"]
    assert [id_map[point] for point in "_^$ aəˈː"] == [[0], [1], [2], [3], [14], [59], [120], [122]]
    assert "  3" in (export / "tokens.txt").read_text().splitlines()
    with tarfile.open(export / f"{name}.tar.gz") as archive:
        assert sorted(archive.getnames()) == ["MODEL_CARD", f"{name}.onnx", f"{name}.onnx.json"]
    for path in export.iterdir():
        assert not any(word.encode() in path.read_bytes() for word in (str(tones_voice), "site-packages", "high and"))


def test_the_export_drops_pads_by_value_and_gives_each_ids_length(export):
    graph = open_graph(next(export.glob("*.onnx")))
    plain, padded = (graph(piper_inputs(Alphabet().encode(text), (0, 1, 0))) for text in ("^up.$", "^_u_p_._$"))
    assert plain[0].shape == padded[0].shape and padded[1][0, 1::2].sum() == 0
    np.testing.assert_array_equal(plain[0], padded[0])
    assert padded[1].sum() * 256 == pytest.approx(padded[0].shape[2]) and padded[1][0, -3] * 256 > 0.25 * 24000


def test_a_longer_closing_pause_changes_nothing_before_it_even_if_predicted_as_voiced(tones_voice, model, tmp_path):
    def all_voiced(module, inputs, prosody):
        prosody.features[..., VOICING] = 1

    recipe, settings = resolve_settings(str(tones_voice / "config.yaml"), {})
    [stage] = recipe.stages(settings, tmp_path, Ranks())
    network = ModelFolder(str(tones_voice)).load_model(VocoderModel)
    run, backend = stage.synthesis(network).run, model.backend
    network.prosody.register_forward_hook(all_voiced)
    inputs = backend.inputs(Prompt("", "ann", 0), Alphabet().encode("^up, down level?$"), backend.defaults)
    short, long = (run(inputs | {"tail": np.array([hops])})[0].ravel() for hops in (0, 48))
    assert len(long) - len(short) == 0.48 * 24000
    np.testing.assert_allclose(long[: len(short) // 2], short[: len(short) // 2], atol=1e-5)


@pytest.mark.parametrize(
    "ids",
    [[], [0], [1, 0, 2], [33], [1, 13, 2], [120, 122], [1, *Alphabet().encode("ʘ"), 255, -4, 2], [33, 28, 3, 0] * 500],
    ids=len,
)
def test_any_ids_give_sound_or_silence(export, ids):
    samples, lengths = open_graph(next(export.glob("*.onnx")))(piper_inputs(ids))
    assert (
        samples.shape[:2] == (1, 1) and samples.size and np.abs(samples).max() <= 1 and lengths.shape == (1, len(ids))
    )
    assert samples.any() == (33 in ids)


def test_one_speaker_is_exported_alone(tones_voice, export, tmp_path):
    vocable.export(tones_voice, out=tmp_path, speaker="bob")
    inputs = piper_inputs(Alphabet().encode("^level$")) | {"sid": np.array([1])}
    expected = open_graph(next(export.glob("*.onnx")))(inputs)[0]
    del inputs["sid"]
    assert np.array_equal(open_graph(tmp_path / "en_US-bob-medium.onnx")(inputs)[0], expected)
    weights = {
        item.name: onnx.numpy_helper.to_array(item)
        for item in onnx.load(tmp_path / "en_US-bob-medium.onnx").graph.initializer
    }
    embeddings = [rows for name, rows in weights.items() if "speakers" in name]
    assert len(embeddings) == 3 and all(np.array_equal(*rows) for rows in embeddings)
    with pytest.raises(UserError, match="cy"):
        vocable.export(tones_voice, out=tmp_path / "other", speaker="cy")


def test_the_demo_says_new_sentences_with_no_download(tmp_path, no_hub, capsys):
    result = vocable.demo("aligned", out=tmp_path, settings={"train.steps": 2, "samples": 0, "model.units": "letters"})
    assert "synthetic" in capsys.readouterr().err
    assert all(soundfile.info(path).duration > 1 for path in result["audio"]) and result["text"] == list(SENTENCES)
