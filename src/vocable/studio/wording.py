"""What the studio tells people who use no command line: Vocable's findings and errors, in plain words."""

import errno
import re

from vocable.corpus.takes import Fault

DOUBTS: dict[Fault, str] = {
    "silent": "Nothing was heard. Check that the right microphone is chosen, and is not muted.",
    "quiet": "It is too quiet. Move closer to the microphone, or turn its level up.",
    "clipped": "It is so loud that it distorts. Move back a little, or turn the microphone's level down.",
    "noisy": "There is a lot of background noise. Find a quieter place, or move closer to the microphone.",
    "cut off": "It seems cut off. Leave a moment of silence before and after you speak.",
    "text": "It does not seem to say these words.",
}
LEFT_OUT_OF_TRAINING = "Training left it out, as it does not seem to say these words."
FULL_DISK = "The disk is full. Everything saved so far is safe. Free some space, then try again."
_NO_DOWNLOAD = "The speech recogniser could not be downloaded. Connect to the internet, then try again."
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")
_COUNT = re.compile(r"((\d+) [a-z ]+)\(s\)")
_FOR_THE_COMMAND_LINE = re.compile(r"\b(?:data|check|train|model|listen)\.\w+|preset=|`vocable |same command| --\w")


def plain(message: str) -> str:
    """`message` without the advice that names a setting or a command. Its first sentence, the cause, always stays."""
    cause, *advice = _SENTENCE_END.split(message)
    text = " ".join([cause, *(sentence for sentence in advice if not _FOR_THE_COMMAND_LINE.search(sentence))])
    text = _COUNT.sub(lambda count: count[1] + "s" * (count[2] != "1"), text)
    return text[:1].upper() + text[1:]


def place(where: str) -> str:
    return re.sub(r"(?<=[a-z]):(?=\d)", ", line ", where)


def headline(message: str) -> str:
    """What a warning about a clip has found, without its measurements and its fix."""
    finding = re.split(r": |\.\s|\.$", message.removeprefix("left out, as "), maxsplit=1)[0]
    return plain(f"{finding}.")


def explained(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(cause):
            return FULL_DISK
        cause = cause.__cause__
    return _NO_DOWNLOAD if "could not be downloaded" in str(error) else plain(str(error))
