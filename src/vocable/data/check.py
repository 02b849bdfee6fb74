"""`check` for speech: a summary of the data and each of its problems, with no model loaded."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vocable.data.config import SpeechDataConfig
from vocable.data.problems import Problem
from vocable.data.scan import scan
from vocable.files import write_text


def check_speech(data: str, config: SpeechDataConfig, manifest: Path | None) -> dict[str, Any]:
    records, seconds, problems, lines = 0, 0.0, [], []
    speakers: Counter[str] = Counter()
    for item in scan(data, config):
        if isinstance(item, Problem):
            problems.append(asdict(item))
            continue
        records += 1
        seconds += sum(clip.seconds for clip in item.all_clips())
        speakers.update(turn.speaker for turn in item.record.turns)
        for turn in item.record.turns:
            lines += [{"audio": str(clip.path), "text": turn.text, "speaker": turn.speaker} for clip in turn.clips]
    if manifest is not None:
        write_text(manifest, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
    return {"records": records, "seconds": seconds, "speakers": dict(speakers), "problems": problems}
