"""A store notices damage, and has one writer at a time."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import vocable
from tests.support.commands import curve
from tests.support.toy import tree
from vocable import UserError
from vocable.corpus.prepared import SpeechCorpus
from vocable.data.store import read_table, write_table
from vocable.files import locked

TINY = {"preset": "tiny", "codebooks": 4}


def zero(path, start):
    content = path.read_bytes()
    path.write_bytes((content[:start] + bytes(512) + content[start + 512 :])[: len(content)])
    return path.read_bytes() != content


def test_zeroed_bytes_anywhere_in_a_file_are_noticed(tmp_path):
    table, path = (
        pa.table({"values": np.arange(1, 400), "text": ["vocable-crc32:00000000"] * 399}),
        tmp_path / "a.arrow",
    )
    write_table(path, table)
    whole = path.read_bytes()
    assert read_table(path).equals(table) and pa.ipc.open_file(whole).read_all().equals(table)
    for start in range(0, len(whole), 37):
        path.write_bytes(whole)
        assert zero(path, start)
        with pytest.raises(UserError, match="damaged"):
            read_table(path)


def test_a_shard_that_was_cut_short_is_noticed_as_the_store_opens(tones_store, tmp_path):
    store = shutil.copytree(tones_store, tmp_path / "store")
    shard = next((store / "shards").iterdir())
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{shard.name} is missing or damaged"):
        SpeechCorpus(store)


def test_a_damaged_shard_is_not_trained_on_and_prepare_mends_it(tones, tones_store, tmp_path):
    def codes(folder):
        corpus = SpeechCorpus(folder)
        return [corpus.codes(turn).tolist() for record in corpus for turn in record.turns]

    def train():
        vocable.train("csm", data=store, out=tmp_path / "run", settings=TINY | {"train.steps": 1, "samples": 0})

    store = shutil.copytree(tones_store, tmp_path / "store")
    shard = next((store / "shards").iterdir())
    assert zero(shard, shard.stat().st_size // 2)
    with pytest.raises(UserError, match=f"{shard.name} is missing or damaged"):
        train()
    vocable.prepare("csm", tones, out=store, settings=TINY)
    assert codes(store) == codes(tones_store)
    train()
    assert len(curve(tmp_path / "run")) == 1


def test_a_second_prepare_is_turned_away(rhyme, tmp_path):
    with locked(tmp_path / "store", ""), pytest.raises(UserError, match="Another process is preparing"):
        vocable.prepare("phoneme", rhyme, out=tmp_path / "store")
    assert not tree(tmp_path)


def test_a_refused_prepare_leaves_no_folder(tmp_path):
    (tmp_path / "pairs.txt").write_text("absent.mid|gone.mid\n")
    with pytest.raises(UserError, match=r"absent\.mid"):
        vocable.prepare("performance", tmp_path / "pairs.txt", out=tmp_path / "new" / "store")
    assert list(tree(tmp_path)) == [tmp_path / "pairs.txt"]
