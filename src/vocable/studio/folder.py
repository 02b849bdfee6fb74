"""What the studio keeps in its folder, besides the clips and the runs: settings, prompts, words and uploads."""

import csv
import io
import re
import threading
from collections.abc import Iterable
from importlib.resources import files
from itertools import count
from pathlib import Path

from vocable.config import Config, validate
from vocable.corpus.manifests import STUDIO_MANIFEST
from vocable.corpus.prompts import order_by_coverage, split_prompts
from vocable.data.locate import AUDIO_SUFFIXES, fold, walk
from vocable.data.tables import clean_text
from vocable.errors import UserError
from vocable.files import read_metadata, write_errors, write_metadata, write_text
from vocable.studio.clips import ClipList
from vocable.text import espeak
from vocable.text.languages import ENGLISH, language_code
from vocable.text.lexicon import checked_entry, read_lexicon
from vocable.text.readable import reading_advice, unreadable_words

RECIPE = "aligned"
TEXT_SUFFIXES = (".txt", ".lab", ".csv", ".tsv", ".jsonl")
MAX_PROMPTS = 2000
_LONGEST_NAME_BYTES = 200
_RESERVED_NAME = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", re.IGNORECASE)


class Profile(Config):
    name: str
    language: str
    phrases: tuple[str, ...] = ()


class StudioFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.hidden = path / ".studio"
        self.takes = path / "takes"
        self.originals = path / "originals"
        self.lexicon = path / "studio-lexicon.txt"
        self.clips = ClipList(path / STUDIO_MANIFEST, self.hidden / "left-out.jsonl")
        self._profile = self.hidden / "profile.json"
        self._prompts = self.hidden / "prompts.txt"
        self._lock = threading.Lock()

    def holds(self, path: Path) -> bool:
        """Whether `path` is in the folder, wherever links lead."""
        return path.resolve().is_relative_to(self.path)

    def has_audio(self) -> bool:
        return any(name.lower().endswith(AUDIO_SUFFIXES) for _, names in walk(self.path, False) for name in names)

    @property
    def is_new(self) -> bool:
        return not self._profile.exists()

    @property
    def profile(self) -> Profile:
        if self.is_new:
            raise UserError("There is no voice yet. Reload the page, and press New voice.")
        return validate(Profile, read_metadata(self._profile))

    def begin(self, name: str, language: str) -> None:
        if not self.is_new:
            raise UserError("This folder has a voice already. Reload the page.")
        if not (name := clean_text(name, "The name")):
            raise UserError("Give the voice a name, such as your own.")
        espeak.voice_for(language)
        if language_code(language) == ENGLISH:
            bundled = files(__package__).joinpath("prompts.txt").read_text(encoding="utf-8")
            self._write_prompts(order_by_coverage(bundled.splitlines(), language))
        write_metadata(self._profile, Profile(name=name, language=language).model_dump())

    def set_phrase(self, text: str, is_kept: bool) -> None:
        if not (text := clean_text(text)):
            raise UserError("Type the phrase first.")
        with self._lock:
            phrases = [phrase for phrase in self.profile.phrases if phrase != text] + [text] * is_kept
            write_metadata(self._profile, self.profile.model_dump() | {"phrases": phrases})

    def _write_prompts(self, prompts: Iterable[str]) -> None:
        write_text(self._prompts, "".join(f"{prompt}\n" for prompt in dict.fromkeys(prompts)))

    def unread_prompts(self) -> list[str]:
        prompts = self._prompts.read_text(encoding="utf-8").splitlines() if self._prompts.exists() else []
        rows = [row for row in self.clips.rows().values() if not row.left_out or row.reviewed]
        read = {text for row in rows for text in (row.text, row.original_text)}
        return [prompt for prompt in prompts if prompt not in read]

    def add_prompts(self, text: str) -> str:
        """Put the sentences of `text` before the other prompts, and say how many they are."""
        language = self.profile.language
        sentences = split_prompts(text, language)
        if len(sentences) > MAX_PROMPTS:
            raise UserError(f"That text has {len(sentences):,} sentences. Give up to {MAX_PROMPTS:,} at a time.")
        readable = [sentence for sentence in sentences if not unreadable_words(sentence, language)]
        if not readable:
            raise UserError(reading_advice(sentences, language))
        with self._lock:
            self._write_prompts([*order_by_coverage(readable, language), *self.unread_prompts()])
        unreadable = len(sentences) - len(readable)
        more = f" Left out, for words that cannot be read in this language: {unreadable}." if unreadable else ""
        return f"Sentences added: {len(readable)}.{more}"

    def skip_prompt(self, skipped: str) -> None:
        """It comes again after all the others."""
        with self._lock:
            self._write_prompts(sorted(self.unread_prompts(), key=skipped.__eq__))

    def words(self) -> dict[str, str]:
        return read_lexicon(self.lexicon) if self.lexicon.exists() else {}

    def set_word(self, written: str, spoken: str | None) -> None:
        """With no `spoken`, the word is said in the usual way again."""
        with self._lock:
            words = self.words()
            if spoken is None:
                words.pop(written, None)
            else:
                try:
                    words.update([checked_entry(clean_text(written), clean_text(spoken))])
                except ValueError as error:
                    raise UserError(f"That cannot be saved: {error}.") from None
            self.write_words(words)

    def write_words(self, words: dict[str, str]) -> None:
        table = io.StringIO()
        writer = csv.writer(table, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows([("word", "pronunciation"), *words.items()])
        write_text(self.lexicon, table.getvalue())

    def new_upload(self) -> int:
        """Make the folder for files that are brought together, and return its number."""
        with self._lock, write_errors(self.originals):
            number = next(number for number in count(1) if not self.upload_folder(number).exists())
            self.upload_folder(number).mkdir(parents=True)
        return number

    def upload_folder(self, number: int) -> Path:
        return self.originals / f"upload-{number}"

    def upload_path(self, number: int, name: str) -> Path:
        """Where a file that the browser calls `name` goes. Its name there is one that every system allows."""
        folder = self.upload_folder(number)
        if not folder.is_dir():
            raise UserError("That upload was not begun. Reload the page, and choose the files again.")
        safe = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^[. ]', "_", name)
        path = folder / ("_" * bool(_RESERVED_NAME.match(safe)) + safe)
        if not safe.lower().endswith((*AUDIO_SUFFIXES, *TEXT_SUFFIXES)):
            raise UserError(f"{name} is neither a recording nor plain text. Save a script as a .txt file.")
        if len(safe.encode(errors="replace")) > _LONGEST_NAME_BYTES:
            raise UserError(f"The name of {name} is too long. Give the file a shorter one.")
        if any(fold(other.name) == fold(path.name) for other in folder.iterdir()):
            raise UserError(f"Two files are called {name}. Rename one, or bring them one after the other.")
        return path
