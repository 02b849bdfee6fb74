import pytest

from vocable.text import espeak


@pytest.fixture(autouse=True)
def needs_espeak(monkeypatch):
    if not espeak.is_available():
        pytest.skip("needs espeak-ng")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
