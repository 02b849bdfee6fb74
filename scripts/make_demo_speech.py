"""Make the demo's synthetic speech with espeak-ng: two voices, twelve phrases, at several speeds and pitches.

Run it from the repository's root, with espeak-ng on the PATH.
"""

import io
import json
import shutil
import subprocess
from pathlib import Path

import soundfile
import soxr

FOLDER = Path("src/vocable/demo_data/speech")
SAMPLE_RATE = 16000
VOICES = {"ada": "en-us+f3", "ben": "en-us"}
TAKES = [(140, 50), (146, 46), (146, 54), (152, 50), (158, 47), (158, 53)]  # Words a minute, pitch.
PHRASES = [
    "Hello, how are you?",
    "Thank you very much.",
    "This is my new voice.",
    "Good morning.",
    "See you tomorrow.",
    "What time is it?",
    "The train is late.",
    "Please sit down.",
    "I like music.",
    "Open the window.",
    "It is raining.",
    "Good night.",
]


def main():
    shutil.rmtree(FOLDER / "audio", ignore_errors=True)
    (FOLDER / "audio").mkdir(parents=True)
    lines = []
    for number, text in enumerate(PHRASES):
        for speaker, voice in VOICES.items():
            for take, (speed, pitch) in enumerate(TAKES):
                command = ["espeak-ng", "-v", voice, "-s", str(speed), "-p", str(pitch), "-z", "--stdout", text]
                samples, rate = soundfile.read(
                    io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)
                )
                name = f"audio/{speaker}-{number:02}-{take}.ogg"
                soundfile.write(FOLDER / name, soxr.resample(samples * 0.8, rate, SAMPLE_RATE), SAMPLE_RATE)
                lines.append(json.dumps({"audio": name, "text": text, "speaker": speaker}) + "\n")
    (FOLDER / "train.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
