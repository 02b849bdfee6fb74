import subprocess
import sys

import pytest

from vocable.config import parse_assignments
from vocable.recipes.settings import resolve_settings


def test_help_and_settings_load_no_torch():
    script = (
        "import sys; from vocable.cli.main import app; from vocable.recipes import RECIPES, get_recipe;"
        "list(map(get_recipe, RECIPES)); app(['--help'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert (
        "generate" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def test_precedence_is_defaults_preset_file_command_line(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text("recipe: csm\npreset: tiny\ntrain:\n  lr: 3e-4\n  seed: 5\n  steps: 9\nlora:\n")
    _, settings = resolve_settings(str(path), parse_assignments(["train.seed=6", "train.max_grad_norm=null"]))
    train = settings.train
    assert (train.schedule, train.tokens_per_step, train.lr, train.seed) == ("cosine", 512, 3e-4, 6)
    assert (train.steps, train.epochs, train.max_grad_norm) == (9, None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["csn"], "neither a recipe"),
        (["csm", "preset=huge"], "Choose from: tiny"),
        (["csm", "train.stepz=3"], "Unknown setting train.stepz. Did you mean train.steps?"),
        (["csm", "lr=3"], "Did you mean train.lr?"),
        (["csm", "train.steps=many"], "Setting train.steps='many'"),
        (["csm", "train.lr=nan"], "finite"),
        (["csm", "tiny"], "key=value"),
        (["csm", "preset=tiny", "model.backbone.heads=5"], "multiple of twice the heads"),
        (["csm", "codec=builtin"], "add preset=tiny"),
        (["csm", "--nproc", "0"], "at least 1"),
    ],
)
def test_a_mistake_exits_2_with_a_message(cli, tones, tmp_path, arguments, message):
    outcome = cli("train", *arguments, "--data", tones, "--out", tmp_path)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
