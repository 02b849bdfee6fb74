"""A machine with no espeak-ng, or with another version than the one that trained a voice."""

import pytest

from vocable.recipes.aligned.config import BUILTIN_FOLDER
from vocable.speaking.onnx_backend import VoiceFolder
from vocable.text import espeak
from vocable.text.symbols import to_symbols


def test_without_it_a_voice_reads_letters_only_when_told_to(tones, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(espeak, "_load", lambda: None)
    trained = cli("train", "aligned", "--data", tones, "--out", tmp_path / "run")
    assert trained.code == 2 and "Install espeak-ng" in trained.err and not (tmp_path / "run").exists()
    checked = cli("check", "aligned", tones, "--json")
    assert checked.code == 2 and checked.json["problems"][-1]["message"] in trained.err
    assert cli("check", "aligned", tones, "model.units=letters").code == 0


@pytest.mark.skipif(not espeak.is_available(), reason="needs espeak-ng")
@pytest.mark.parametrize("vowel", ["oːɹ", "ɔːɹ"], ids=["1.51", "1.52"])
def test_the_base_names_its_version_and_knows_either_versions_sounds(vowel):
    base = VoiceFolder(str(BUILTIN_FOLDER))
    symbols = to_symbols(f"⟦fˈ{vowel}⟧ ⟦mˈ{vowel}⟧", "phonemes", "en")
    said = "".join(symbol.name for symbol in base.inventory.known(symbols)[0] if not symbol.is_pause)
    assert base.saved["espeak"].startswith("1.5") and said == f"f{vowel}m{vowel}"
