"""One `generate` on an ONNX voice calls into the files that the architecture page lists, and no others."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import soundfile

from tests.support.phonemes import needs_espeak
from vocable.text.symbols import Inventory

ROOT = Path(__file__).parents[2]
PROGRAM = """
import json
import sys
from pathlib import Path

import vocable

PACKAGE = str(Path(vocable.__file__).parent)
files = set()
imports_under_way = 0


def profile(frame, event, _):
    global imports_under_way
    code = frame.f_code
    if code.co_name == "<module>":
        imports_under_way += {"call": 1, "return": -1}.get(event, 0)
    elif event == "call" and not imports_under_way and code.co_filename.startswith(PACKAGE):
        files.add(Path(code.co_filename).relative_to(PACKAGE).as_posix())


def traced(call):
    files.clear()
    sys.setprofile(profile)
    try:
        call()
    except SystemExit as stop:
        assert not stop.code
    sys.setprofile(None)
    return sorted(files)


from vocable.cli.main import main
import vocable.cli.generation

sys.argv = ["vocable", "generate", "run", "--text", "Hello there.", "--out", "hello.wav"]
command = traced(main)
python = traced(lambda: vocable.load("run").generate("Hello there."))
print(json.dumps([command, python, list(sys.modules)]))
"""
OFF_THE_PATH = ("recipes", "migration", "speaking.scheduler", "speaking.ssml", "speaking.playback", "speaking.cloning")


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | values))


def documented(entrance):
    page = (ROOT / "docs/reference/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w/]+\.py)` \| (command|Python|both) \|", page, re.MULTILINE)
    return sorted(file for file, used_by in rows if used_by in (entrance, "both"))


@needs_espeak
def test_one_generate_calls_into_the_documented_files_alone(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/v2/aligned.zip", tmp_path)
    change(tmp_path / "run/model/vocable.json", speakers=["ann"], languages=["en"])
    symbols = [*Inventory().names, *"həloʊðɛɹ"]  # It read letters, and its graph has an id for each of these too.
    change(tmp_path / "run/model/alignment/aligner.json", units="phonemes", symbols=symbols)
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    command, python, modules = json.loads(done.stdout.splitlines()[-1])
    assert soundfile.info(tmp_path / "hello.wav").frames
    assert command == documented("command")
    assert python == documented("Python")
    assert len(command) <= 23 and len(python) <= 18
    assert not {f"vocable.{name}" for name in OFF_THE_PATH} & set(modules)
