"""Which manifests a folder of speech stands for."""

import os
import re
from dataclasses import replace
from pathlib import Path

from vocable.console import note
from vocable.corpus.manifests import STUDIO_MANIFEST, TRANSCRIPTS_SUFFIX, is_as_written
from vocable.corpus.readers.arrow import ARROW
from vocable.corpus.readers.folder import has_transcripts
from vocable.corpus.readers.json_rows import AUDIO_KEY
from vocable.corpus.readers.kaldi import KALDI, RECORDINGS
from vocable.corpus.readers.registry import LAYOUTS, layout_of
from vocable.corpus.readers.sidecars import audio_stems, by_stem
from vocable.corpus.readers.source import Layout, Source
from vocable.data.locate import AUDIO_SUFFIXES, of_split, saved_data_set, walk
from vocable.errors import UserError
from vocable.text_files import peek_text

_NOT_MANIFESTS = (*AUDIO_SUFFIXES, TRANSCRIPTS_SUFFIX, ".md", ".py", ".ipynb", ".log", ".bak", "~", "dataset_info.json")
_USUAL = ("metadata", "manifest", "train", "takes")
_SHARD_SUFFIXES = (".parquet", ".arrow", ".tar")


def _manifest_layout(source: Source) -> Layout | None:
    path = source.path
    if path.name.lower().endswith(_NOT_MANIFESTS) or not os.path.isfile(path) or is_as_written(path):
        return None
    layout = layout_of(source)
    if path.stem.lower() == "metadata" and path.suffix.lower() in (".csv", ".tsv", ".jsonl"):
        return layout or LAYOUTS[-1]  # Even if it is faulty, so that its faults are reported.
    return layout if layout and (layout.stands_for_folder is None or layout.stands_for_folder(source)) else None


def _not_transcripts(folder: Path, names: list[str]) -> list[str]:
    """JSON that has a recording's name is its transcript, unless it lists several clips with their audio."""
    texts, audio = by_stem(names), (name for name in names if name.lower().endswith(AUDIO_SUFFIXES))
    transcripts = {text for name in audio for stem in audio_stems(name) for text in texts.get(stem, ())}
    if len(jsons := [name for name in transcripts if name.lower().endswith(".json")]) == 1:
        keys = AUDIO_KEY.findall(peek_text(folder / jsons[0]) or "")
        transcripts -= set(jsons) if len(keys) > len(set(keys)) or {"messages", "supervisions"} & set(keys) else set()
    elif jsons:  # One whose audio is missing must not stand for the whole folder.
        transcripts |= {name for name in names if name.endswith(".json") and name.removesuffix(".json") not in _USUAL}
    return [name for name in names if name not in transcripts]


def _candidates(folder_source: Source) -> dict[Path, Layout]:
    root, layouts = folder_source.path, dict[Path, Layout]()
    below = re.compile("|".join(layout.below for layout in LAYOUTS if layout.below), re.IGNORECASE)
    for folder, names in walk(root):
        if saved := saved_data_set(folder):
            layouts |= dict.fromkeys(saved, ARROW)
        elif RECORDINGS in names:  # Kaldi keeps copies of its parts in subfolders.
            layouts |= (
                {} if any(above / RECORDINGS in layouts for above in folder.parents) else {folder / RECORDINGS: KALDI}
            )
        else:
            for name in _not_transcripts(folder, names) if folder == root else filter(below.fullmatch, names):
                if layout := _manifest_layout(replace(folder_source, path=folder / name)):
                    layouts[folder / name] = layout
        if folder == root and any(not layout.yields for layout in layouts.values()):
            break
    firm = {path: layout for path, layout in layouts.items() if not layout.yields}
    return firm or ({} if layouts and has_transcripts(root) else layouts)


def manifests_in(source: Source, split: str | None) -> list[Path]:
    """Empty for a folder of audio and transcripts."""
    root = source.path
    if split is None and (root / STUDIO_MANIFEST).is_file():  # It lists what is in use of all the folder's audio.
        note(f"Reading {root / STUDIO_MANIFEST}.")
        return [root / STUDIO_MANIFEST]
    if not (layouts := _candidates(source)):
        return []
    names = of_split([path.relative_to(root) for path in layouts], split, str(root))
    shards = len({re.sub(r"\d+", "", name.name) for name in names}) < 2
    if len(names) > 1 and names[0].name == RECORDINGS:  # A recipe's train_10k and train_nodev are parts of its train.
        shards, usual = False, [name for name in names if name.parent.name == "train"]
    else:
        usual = [name for name in names if name.stem.lower() in _USUAL]
    if not shards and not all(name.suffix in _SHARD_SUFFIXES for name in names):
        if len(usual) != 1:
            listing = ", ".join(map(str, names[:10]))
            raise UserError(f"{root} holds several manifests: {listing}. Give the path of the one to read.")
        names = usual
    note(f"Reading {root / names[0]}" + (f" and {len(names) - 1} more like it." if names[1:] else "."))
    return [root / name for name in names]
