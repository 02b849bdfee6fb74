"""What the export command does, whatever the recipe."""

import html
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

import vocable
from tests.support.hub import files_in
from vocable.hub import as_code, model_card
from vocable.recipes.orpheus.export import OrpheusExporter


@pytest.fixture
def run(speech_runs):
    return speech_runs("orpheus")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--format", "gguf"], "choose from: transformers"),
        (["--dtype", "int8"], "fp32, bf16"),
        (["--adapter"], "no adapter"),
        (["--base", "somewhere"], "Add --adapter"),
        (["--push", "voice"], "OWNER/NAME"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(flags, advice, run, tmp_path, cli):
    outcome = cli("export", run, "--out", tmp_path / "out", *flags)
    assert outcome.code == 2 and advice in outcome.err
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_nothing(run, tmp_path, cli):
    (tmp_path / "README.md").write_text("Mine.")
    assert cli("export", run, "--out", tmp_path).code == cli("export", run, "--out", tmp_path / "README.md").code == 2
    assert files_in(tmp_path) == {"README.md": b"Mine."}


def test_an_export_that_reloads_to_other_logits_is_not_kept(run, tmp_path, cli, monkeypatch):
    write = OrpheusExporter.write

    def with_another_rope(self, folder):
        write(self, folder)
        (folder / "config.json").write_text((folder / "config.json").read_text().replace("10000.0", "2.0"))

    monkeypatch.setattr(OrpheusExporter, "write", with_another_rope)
    outcome = cli("export", run, "--out", tmp_path / "out")
    assert outcome.code == 1 and "logits are off" in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_pushed_export_is_its_folder_with_a_card_that_names_no_local_path(run, hub, tmp_path, cli):
    outcome = cli("export", run, "--out", tmp_path, "--push", "ann/voice")
    assert outcome.code == 0 and "logit_difference: " in outcome.out
    assert hub.files == files_in(tmp_path)
    card = hub.files["README.md"].decode()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "text-to-speech"
    assert "name = 'ann/voice'" in card and "step 2" in card and str(tmp_path.parent) not in card


def test_weights_are_as_readable_as_the_files_beside_them(run, tmp_path, cli):
    cli("export", run, "--out", tmp_path / "out")
    for folder in (tmp_path / "out", run / "model"):
        assert len({path.stat().st_mode for path in folder.rglob("*") if path.is_file()}) == 1


def test_a_refused_push_keeps_the_export(run, hub, tmp_path, cli):
    hub.refusing = True
    outcome = cli("export", run, "--out", tmp_path, "--push", "ann/voice")
    assert outcome.code == 1 and "export is complete" in outcome.err
    assert (tmp_path / "model.safetensors").is_file()


def test_a_speakers_name_stays_text_in_a_card():
    assert as_code("<b>a`b\n# c") == "`` <b>a`b # c ``"


def test_a_cards_title_stays_text():
    title = "<img src=x> [a](b) *c* `d` &amp;\n# e"
    heading = model_card(title, {"tags": ["vocable"]}, []).split("---\n")[2]
    assert MarkdownIt().render(heading) == f"<h1>{html.escape(' '.join(title.split()))}</h1>\n"


@pytest.mark.parametrize("exists", [False, True])
def test_after_a_kill_at_any_rename_nothing_opens_half_and_the_same_command_works(exists, run, tmp_path, monkeypatch):
    """What a kill leaves is the folder as it is at that moment, so it is copied before each rename."""
    live, moments = tmp_path / "live", []
    (live / "out" if exists else live).mkdir(parents=True)

    def watched(rename):
        def call(source, target):
            if Path(target).is_relative_to(live):
                moments.append(shutil.copytree(live, tmp_path / f"moment-{len(moments)}"))
            return rename(source, target)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, watched(getattr(os, name)))
        result = vocable.export(run, out=live / "out")
    whole = files_in(live / "out")
    assert len(moments) > 2
    for moment in moments:
        assert not (moment / "out/config.json").exists() if exists else not (moment / "out").exists()
    for moment in (moments[0], moments[-1], live):
        assert vocable.export(run, out=moment / "out") == result | {"out": str(moment / "out")}
        assert files_in(moment / "out") == whole and [path.name for path in moment.iterdir()] == ["out"]
    with pytest.raises(vocable.UserError, match="replaces nothing"):
        vocable.export(run, out=live / "out", dtype="bf16")


@pytest.mark.parametrize("name", ["", "new"])
def test_a_second_export_into_one_folder_is_refused_and_harms_nothing(name, run, tmp_path, monkeypatch):
    write = OrpheusExporter.write

    def and_another(self, folder):
        write(self, folder)
        with pytest.raises(vocable.UserError, match="Another export"):
            vocable.export(run, out=tmp_path / name)

    monkeypatch.setattr(OrpheusExporter, "write", and_another)
    assert vocable.export(run, out=tmp_path / name)["logit_difference"] < 1e-4


def test_refusals_and_the_report_import_no_torch(run, tmp_path):
    (tmp_path / "vocable.json").write_text('{"format_version": 1, "recipe": "performance"}')
    script = f"""
import sys, vocable
run, other, out = {str(run)!r}, {str(tmp_path)!r}, {str(tmp_path) + "-out"!r}
for model, options in [(run, dict(adapter=True)), (run, dict(format="gguf")), (run, dict(out=other)), (other, {{}})]:
    try:
        vocable.export(model, **{{"out": out, **options}})
    except vocable.UserError as error:
        print(error)
vocable.report(run, out=other + "/page.html")
assert "torch" not in sys.modules
"""
    lines = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert len(lines.splitlines()) == 4 and "no export format" in lines


def test_a_checkpoint_is_exported_with_its_step_and_how_it_reads_text(run, tmp_path):
    vocable.export(run / "checkpoints/step-00000002", out=tmp_path)
    assert "step 2" in (tmp_path / "README.md").read_text()
    assert (tmp_path / "text.json").read_bytes() == (run / "model/text.json").read_bytes()
