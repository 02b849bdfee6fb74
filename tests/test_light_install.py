"""What holds of the light install without installing it. tests/runtimes installs it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import vocable
from vocable.cli.main import COMMANDS

ROOT = Path(__file__).parent.parent


@pytest.fixture
def light(cli, monkeypatch):
    """It comes after `cli`, which imports torch."""
    for name in ("torch", "transformers", "pyarrow"):
        monkeypatch.setitem(sys.modules, name, None)


def test_its_requirements_are_the_full_installs():
    full, light = (tomllib.loads((ROOT / name / "pyproject.toml").read_text())["project"] for name in (".", "speak"))
    assert set(light["dependencies"]) <= {*full["dependencies"], *full["optional-dependencies"]["serve"]}
    assert [light[key] for key in ("scripts", "requires-python")] == [full["scripts"], full["requires-python"]]


def test_other_commands_and_functions_name_the_full_install(light, cli):
    for name in COMMANDS.keys() - {"generate", "serve"}:
        outcome = cli(name, "anything")
        assert outcome.code == 2 and f"vocable {name} needs the full install" in outcome.err
    assert "Any other command needs the full install" in cli("--help").out
    with pytest.raises(vocable.UserError, match=r"vocable\.train needs the full install"):
        vocable.train("aligned")


def test_a_folder_that_is_no_model_is_not_blamed_on_the_install(light, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vocable.recipes", None)
    outcome = cli("generate", tmp_path, "--text", "Hello.", "--out", tmp_path / "hello.wav")
    assert outcome.code == 2 and "holds no model" in outcome.err


def test_a_command_imports_no_other():
    program = "import sys; from vocable.cli.main import application; application(['generate']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    others = set(COMMANDS.values()) - {"generation"}
    assert not {f"vocable.{package}.{name}" for package in ("api", "cli") for name in others} & set(loaded)


def test_each_public_name_is_there():
    assert all(callable(getattr(vocable, name)) for name in vocable.__all__)
    assert set(vocable.__all__) <= set(dir(vocable))
