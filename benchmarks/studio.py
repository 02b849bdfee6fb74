"""The studio's judgement of single takes, and its review list with many clips.

python -m benchmarks.studio takes MANIFEST [--language en-us]
python -m benchmarks.studio review [--clips 5000]
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from threading import Thread

import numpy as np
import soundfile

from vocable.audio.waveform import load
from vocable.data.records import Clip
from vocable.serving.access import url_of
from vocable.studio.clips import Row
from vocable.studio.folder import StudioFolder
from vocable.studio.recording import judge
from vocable.studio.server import prepared_studio

RATE = 16000
REPEATS = 5
TIMED = """async ([selector, action]) => {
  const started = performance.now();
  await new Promise(resolve => {
    new MutationObserver(resolve).observe(document.querySelector(selector), {childList: true, subtree: true});
    ({
      open: () => { location.hash = "review"; },
      search: () => { search.value += "e"; search.dispatchEvent(new Event("input")); },
      decide: () => document.querySelector("#clips .actions button:last-child").click(),
    })[action]();
  });
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""


def takes(manifest: Path, language: str, scratch: Path) -> dict[str, float]:
    """Return the share of takes whose text is doubted: as they are, with the next clip's text, and left unfinished."""
    rows = [json.loads(line) for line in manifest.read_text(encoding="utf-8").splitlines()]
    doubted: dict[str, list[bool]] = {"right": [], "another text": [], "last 40% unread": []}
    started = time.process_time()
    for row, other in zip(rows, [*rows[1:], rows[0]], strict=True):
        sound = load(Clip(manifest.parent / row["audio"]), RATE)
        cases = (sound, row["text"]), (sound, other["text"]), (sound[: len(sound) * 6 // 10], row["text"])
        for results, (samples, text) in zip(doubted.values(), cases, strict=True):
            soundfile.write(scratch / "take.wav", samples, RATE)
            results.append("text" in judge(Clip(scratch / "take.wav"), text, language).faults)
    milliseconds = 1000 * (time.process_time() - started) / (3 * len(rows))
    return {name: float(np.mean(results)) for name, results in doubted.items()} | {"cpu_ms": round(milliseconds)}


def review(clips: int, scratch: Path) -> dict[str, float]:
    """Return the median milliseconds from an action in Chromium to the frame that shows its result."""
    from playwright.sync_api import sync_playwright

    folder = StudioFolder(scratch.resolve())
    folder.begin("Ann", "en-us")
    texts = files("vocable.studio").joinpath("prompts.txt").read_text(encoding="utf-8").splitlines()
    with folder.clips.editing() as rows:
        for number in range(clips):
            doubts = ("It is too quiet.",) * (number % 20 == 0)
            row = Row(audio=f"takes/{number}.wav", text=texts[number % len(texts)], duration=3.0, doubts=doubts)
            rows[row.key] = row
    times: dict[str, list[float]] = {"open": [], "search": [], "decide": []}
    with prepared_studio(folder.path, 0, {}) as (server, listener), sync_playwright() as driver:
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.route("**/api/check", lambda route: route.fulfill(json={}))  # The clips have no audio to compare.
            for _ in range(REPEATS):
                page.goto(f"{url_of(listener)}/?{time.time_ns()}#train")
                page.wait_for_selector("#ready")
                for action, results in times.items():
                    page.wait_for_timeout(300)
                    results.append(page.evaluate(TIMED, ["#clips", action]))
        finally:
            server.should_exit = True
            thread.join()
    return {f"{action}_ms": round(statistics.median(results)) for action, results in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["takes", "review"])
    parser.add_argument("manifest", type=Path, nargs="?")
    parser.add_argument("--language", default="en-us")
    parser.add_argument("--clips", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.part == "takes":
            print(json.dumps(takes(arguments.manifest, arguments.language, Path(scratch))))
        else:
            print(json.dumps(review(arguments.clips, Path(scratch))))


if __name__ == "__main__":
    main()
