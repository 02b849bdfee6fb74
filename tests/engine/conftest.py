import pytest

from tests.support.toy import RECIPES, REGISTRATION, Toy


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "toy", REGISTRATION["toy"])
    return Toy(tmp_path)
