"""The benchmark's data: teachers, their speech and its stores. Each is made once, and all recipes can share them."""

import json
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import vocable
from benchmarks.bootstrap.texts import choose_phrases, read_sentences
from vocable.api.generation import run_generate
from vocable.files import write_text

SPEEDS = {"slow": 0.75, "fast": 4 / 3}
ADVERBS = {"slow": "slowly", "fast": "quickly"}
WORDINGS = ('{speaker} says {adverb}: "{text}"', '{speaker}, at a {pace} pace: "{text}"')
TEACHER_CLIPS = 100
"""About so many of a speaker's recordings, which is five minutes, train its teacher."""
PACED_SHARE = 1 / 8
"""For each pace, so many more phrases are spoken at it."""


def read_rows(manifest):
    rows = map(json.loads, manifest.read_text(encoding="utf-8").splitlines())
    return [{**row, "audio": str((manifest.parent / row["audio"]).resolve())} for row in rows]


def write_rows(manifest, rows):
    write_text(manifest, "".join(json.dumps(row) + "\n" for row in rows))


def instructions(speaker, pace, text):
    return [wording.format(speaker=speaker, pace=pace, adverb=ADVERBS[pace], text=text) for wording in WORDINGS]


@dataclass(frozen=True)
class Data:
    folder: Path
    corpora: tuple[Path, ...]
    """Each has one speaker's train.jsonl, valid.jsonl and test.jsonl. The first is the one that is judged."""
    texts: tuple[Path, ...]
    phrase_count: int
    teacher_settings: dict

    def __post_init__(self):
        """A folder that was begun with other phrases is refused: its stores would not be what was asked for."""
        plan, path = self.phrases[: self.phrase_count], self.folder / "phrases.txt"
        if len(self.phrases) < (needed := self.phrase_count + len(SPEEDS) * self._paced_count):
            sys.exit(f"The text gives {len(self.phrases)} phrases, and {needed} are needed. Lower --phrases.")
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_text(path, "\n".join(plan))
        if path.read_text(encoding="utf-8").splitlines() != plan:
            sys.exit(f"{self.folder} was made with another --text or --phrases. Give those, or another folder.")

    @cached_property
    def speakers(self):
        """Each one's corpus, by name."""
        return {read_rows(corpus / "valid.jsonl")[0]["speaker"]: corpus for corpus in self.corpora}

    def recordings(self, speaker, split):
        return read_rows(self.speakers[speaker] / f"{split}.jsonl")

    def transcripts(self, *splits):
        rows = (row for speaker in self.speakers for split in splits for row in self.recordings(speaker, split))
        return list(dict.fromkeys(row["text"] for row in rows))

    @cached_property
    def phrases(self):
        sentences = [sentence for source in self.texts for sentence in read_sentences(source)]
        return choose_phrases(self.transcripts("train"), sentences, self.transcripts("valid", "test"))

    @property
    def unspoken(self):
        """The phrases that no teacher reads."""
        return self.phrases[self.phrase_count + len(SPEEDS) * self._paced_count :]

    @property
    def _paced_count(self):
        return max(round(self.phrase_count * PACED_SHARE), len(self.speakers))

    def teacher(self, speaker):
        """A finished run that lies there already is used as it is."""
        run = self.folder / "teachers" / speaker
        if not is_finished(run):
            manifest = self.folder / f"{speaker}-recordings.jsonl"
            rows = self.recordings(speaker, "train")
            write_rows(manifest, rows[:: max(len(rows) // TEACHER_CLIPS, 1)])
            train("aligned", run, manifest, None, {"listen.asr": None, **self.teacher_settings})
        return run

    def takes(self, name, speaker, texts, speed=1.0):
        """The teacher's reading of `texts`, as rows of a manifest."""
        folder, requests = self.folder / "speech" / f"{speaker}-{name}", self.folder / f"{speaker}-{name}.jsonl"
        lines = [{"name": f"{number:05}", "speaker": speaker, "text": text} for number, text in enumerate(texts)]
        rows = [{"audio": f"{folder / line['name']}.wav", "text": line["text"]} for line in lines]
        if not all(Path(row["audio"]).exists() for row in rows):
            write_rows(requests, lines)
            request = {"requests": requests, "seed": 0, "speed": speed}
            run_generate(self.teacher(speaker), request, folder, "cpu", dry_run=False, keep_audio=False)
            requests.unlink()
        return [{**row, "speaker": speaker, "synthetic": True} for row in rows]

    def _in_turn(self, name, texts, speed=1.0):
        """The teachers take turns, so that each text is said once."""
        shares = {speaker: texts[number :: len(self.speakers)] for number, speaker in enumerate(self.speakers)}
        return [row for speaker, share in shares.items() for row in self.takes(name, speaker, share, speed)]

    def _rows(self, name):
        if name == "train":
            return self._in_turn(name, self.phrases[: self.phrase_count])
        if name == "valid":
            return [row for speaker in self.speakers for row in self.held_out(speaker, "valid")]
        rows = []
        for number, (pace, speed) in enumerate(SPEEDS.items()):
            texts = self.phrases[self.phrase_count + number * self._paced_count :][: self._paced_count]
            takes = self._in_turn(pace, texts, speed)
            rows += [{**row, "instruction": instructions(row["speaker"], pace, row["text"])} for row in takes]
        return rows

    def held_out(self, speaker, split, pace="usual"):
        """The teacher's reading of the first corpus's sentences."""
        texts = [row["text"] for row in read_rows(self.corpora[0] / f"{split}.jsonl")]
        return self.takes(f"{split}-{pace}" if pace in SPEEDS else split, speaker, texts, SPEEDS.get(pace, 1.0))

    def store(self, name, codec_settings):
        """`train`, `valid` or `paced`, in the builtin codec that is fitted on `train`."""
        stores = self.folder / "stores" / "-".join(map(str, codec_settings.values()))
        manifest, done = self.folder / f"{name}.jsonl", stores / f"{name}.done"
        if not done.exists():
            write_rows(manifest, self._rows(name))
            fitted = {} if name == "train" else {"codec_path": str(self.store("train", codec_settings))}
            # The teachers say their texts, so screening would only cost time.
            settings = {"preset": "tiny", "data.screen": False, **codec_settings, **fitted}
            vocable.prepare("csm", manifest, out=stores / name, settings=settings)
            done.touch()
        return stores / name


def is_finished(run):
    return (run / "run.json").exists() and json.loads((run / "run.json").read_text()).get("finished", False)


def train(recipe, run, data, valid, settings):
    """A run that is stopped by a signal stops the benchmark too."""
    result = vocable.train(recipe, data=data, valid=valid, out=run, settings=settings)
    if not result["finished"]:
        sys.exit("Stopped. Run the same command again to resume.")
    return result
