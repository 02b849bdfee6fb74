import itertools
import json
import math
from unittest import mock

import numpy as np
import pytest

import vocable
from tests.support.commands import logged
from tests.support.voxinstruct import SMALL, write_metadata
from vocable.corpus.prepared import SpeechCorpus


def test_a_store_holds_the_arrays_with_runs_of_units_collapsed(tmp_path, no_hub, monkeypatch):
    monkeypatch.setattr("vocable.recipes.voxinstruct.metadata._SHARD_ROWS", 4)
    data, arrays = write_metadata(tmp_path / "data")
    report = vocable.check("voxinstruct", data.parent)
    assert (report["records"], report["with_instructions"], report["problems"]) == (6, 4, [])
    assert report["seconds"] == pytest.approx(105 / 75)
    vocable.prepare("voxinstruct", data, out=tmp_path / "store")
    assert vocable.check("voxinstruct", tmp_path / "store")["seconds"] == pytest.approx(105 / 75)
    codes, units = SpeechCorpus(tmp_path / "store"), SpeechCorpus(tmp_path / "store" / "units")
    for row, (entry, (hubert, acoustic)) in enumerate(
        zip(json.loads(data.read_bytes()).values(), arrays.values(), strict=True)
    ):
        [turn] = codes[row].turns
        assert (turn.text, turn.language) == (entry["transcript"], entry["language"])
        assert turn.instructions == entry.get("instruction", [])
        assert (codes.codes(turn) == acoustic.T).all()
        assert units.codes(units[row].turns[0])[:, 0].tolist() == [unit for unit, _ in itertools.groupby(hubert)]


def test_an_entry_has_the_digest_that_0_2_0_gave_it_so_that_its_runs_resume(tmp_path, no_hub):
    for name, array in (("acoustic", np.arange(24).reshape(8, 3)), ("hubert", np.array([4, 4, 7]))):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "u0.npy", array)
    data = tmp_path / "metadata.json"
    data.write_text('{"u0": {"transcript": "Tea?", "language": "en", "instruction": ["Softly: Tea?"]}}')
    vocable.prepare("voxinstruct", data, out=tmp_path / "store")
    assert SpeechCorpus(tmp_path / "store").digests().tolist() == [6477134496011940531]


def test_arrays_are_read_again_only_when_something_has_changed(tmp_path, no_hub, monkeypatch, capsys):
    data, _ = write_metadata(tmp_path / "data")
    store, missing = tmp_path / "store", data.parent / "hubert/u2.npy"
    missing.unlink()
    monkeypatch.setattr(np.lib.format, "read_array", reader := mock.Mock(wraps=np.lib.format.read_array))

    def prepared(**settings):
        """How many records there are, and whether any array was read."""
        reader.reset_mock()
        settings = {f"data.{key}": value for key, value in {"skip_bad": True, **settings}.items()}
        return vocable.prepare("voxinstruct", data, out=store, settings=settings)["records"], reader.called

    assert [prepared(), prepared()] == [(5, True), (5, False)]
    assert capsys.readouterr().err.count("u2.npy is missing") == 2
    with pytest.raises(vocable.UserError, match=r"u2\.npy is missing"):
        prepared(skip_bad=False)
    np.save(missing, np.arange(3))
    assert [prepared(), prepared()] == [(6, True), (6, False)]
    np.save(data.parent / "acoustic/u0.npy", np.ones((8, 9), int))
    assert prepared() == (6, True) and SpeechCorpus(store)[0].turns[0].frames == 9
    data.write_bytes(data.read_bytes().replace(b"night", b"light"))
    assert prepared() == (6, True) and SpeechCorpus(store)[0].turns[0].text == "Good light 0."
    next((store / "units/shards").iterdir()).write_bytes(b"damaged")
    assert prepared() == (6, True)
    assert prepared(max_seconds=0.22) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_other_encodings_give_the_same_records(tmp_path, encoding):
    data, _ = write_metadata(tmp_path)
    expected = vocable.check("voxinstruct", data)
    data.write_bytes(data.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    report = vocable.check("voxinstruct", data)
    assert {**report, "problems": []} == expected
    assert ["read as cp1252" in problem["message"] for problem in report["problems"]] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("acoustic/u2.npy", None, "acoustic/u2.npy is missing"),
        ("hubert/u2.npy", None, "hubert/u2.npy is missing"),
        ("acoustic/u2.npy", np.zeros((40, 8), int), "shape [40, 8]"),
        ("acoustic/u2.npy", np.zeros((2, 40), int), "shape [2, 40]"),
        ("acoustic/u2.npy", np.full((8, 9), 1526), "outside 0 to 1023"),
        ("acoustic/u2.npy", np.zeros((8, 3000), int), "40.0 s"),
        ("hubert/u2.npy", np.array([500]), "outside 0 to 499"),
        ("hubert/u2.npy", np.zeros(4), "should hold integers"),
        ("hubert/u2.npy", np.array([{}], object), "not a plain NumPy array"),
    ],
)
def test_a_bad_array_is_named_before_training(tmp_path, cli, file, content, message):
    data, _ = write_metadata(tmp_path / "data")
    (data.parent / file).unlink()
    if content is not None:
        np.save(data.parent / file, content)
    outcome = cli("check", "voxinstruct", data, "--json")
    [problem] = outcome.json["problems"]
    assert (outcome.code, outcome.json["records"], problem["where"]) == (2, 5, f"{data}:u2")
    assert message in problem["message"].replace("\\", "/")
    with pytest.raises(vocable.UserError, match=r"metadata\.json:u2"):
        vocable.train("voxinstruct", data=data, out=tmp_path / "run")


def test_bad_entries_are_named_and_can_be_skipped(tmp_path, capsys):
    data, _ = write_metadata(tmp_path / "data")
    data.write_text('{"u0": {"transcript": "a"}, "u0": {"transcript": "b"}, "u1": {"transcript": " "}, "u2": [1]}')
    result = vocable.prepare("voxinstruct", data, out=tmp_path / "store", settings={"data.skip_bad": True})
    said = capsys.readouterr().err
    assert result["records"] == 1
    assert all(words in said for words in ("u0: this key is given twice", 'u1: "transcript"', "u2: expected an object"))


@pytest.mark.models
def test_ready_made_codes_train_and_evaluate_with_no_download(tmp_path, no_hub, capsys):
    data, _ = write_metadata(tmp_path / "data")
    settings = SMALL | {"units.base": "facebook/hubert-base-ls960", "units.count": 500}
    vocable.train("voxinstruct", data=data, valid=data, out=tmp_path / "run", settings=settings)
    assert "without audio samples" in capsys.readouterr().err
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(math.log(1530), abs=0.1)
    scores = vocable.evaluate(tmp_path / "run", data, settings={"prompts": 0})
    last = {line["stage"]: line["valid/loss"] for line in logged(tmp_path / "run", "valid/loss")}
    assert {"ar": scores["ar_loss"], "nar": scores["nar_loss"]} == pytest.approx(last, rel=1e-5)
