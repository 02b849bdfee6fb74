"""Make the phoneme demo's sentences: talk to a small child, drawn from a little grammar and phonemized by espeak-ng.

Run it from the repository's root, with espeak-ng installed.
"""

import random
import re
from pathlib import Path

from vocable.text.espeak import phonemize

PATH = Path("src/vocable/demo_data/phonemes/sentences.txt")
SENTENCES = 1500
GRAMMAR = {
    "S": "{call} {say}|{say}|{say} {tail}|{ask}|{call} {ask}|{ask} {tail}|{short}",
    "say": "{who} {can} {act}|{act}|{it} {is} {kind}|{who} {did} {it}|{it} {is} {place}|{who} {did} {food}|"
    "{this} {is} {it}|{kind} {thing}",
    "ask": "{can} {who} {act}|{where} {is} {it}|{is} {it} {kind}|{where} {can} {who} {move}|{is} {name} {place}",
    "short": "{it}|{call}|{food}|{kind}|{name}|{move}|{very} {kind}|{thing}|{where}",
    "act": "{verb} {it}|{move}|{verb} {this}|{move} {place}|{verb} {food}|{move} {with} {name}|{verb} {name}",
    "can": "can|will|should|did|could|must|might",
    "is": "is|was|isn't|wasn't",
    "did": "found|had|got|saw|took|liked|made|wanted|dropped|needed",
    "where": "where|why|how|when",
    "this": "this|that|it|one",
    "very": "very|so|too|not|really",
    "with": "with|for|like|to",
    "some": "some|more|your|the|my|no",
    "it": "{det} {thing}|{det} {kind} {thing}",
    "place": "{in} {det} {spot}|here|outside|there|upstairs",
    "food": "{some} {meal}|{meal}",
    "who": "you|we|{name}|I|{det} {animal}|she|he|they",
    "thing": "{animal}|{toy}",
    "call": "look|oh|now|yes|no|okay|well|listen|good|hello",
    "tail": "now|today|again|please|too|{name}|first|later",
    "det": "the|your|that|my|this|our|his|her",
    "in": "in|on|under|behind|near|by",
    "name": "mommy|daddy|grandma|Ben|Ada|Lucy|Tom|grandpa",
    "verb": "see|find|get|hold|wash|bring|push|catch|draw|take|hide|touch|carry|throw|keep|shake|tickle|follow",
    "move": "jump|sleep|sing|dance|run|walk|swim|play|read|climb|wave|laugh|whisper",
    "kind": "big|little|red|blue|soft|wet|happy|yellow|green|funny|warm|tired|noisy|clean|dirty|heavy|purple|new",
    "animal": "dog|cat|duck|bear|bird|fish|rabbit|horse|monkey|sheep|frog|cow|mouse|tiger|spider|elephant|turtle|goat",
    "toy": "ball|book|cup|shoe|hat|train|spoon|truck|blanket|boat|sock|drum|balloon|flower|kite|pencil|jacket|puzzle",
    "spot": "box|bed|table|chair|garden|bath|floor|door|kitchen|window|tree|basket|pillow",
    "meal": "milk|juice|bread|cheese|water|soup|rice|toast|banana|cake|yogurt|pasta|butter|honey",
}


def expand(name, draw):
    """Earlier words of a list are the more frequent, as in real talk."""
    options = GRAMMAR[name].split("|")
    [choice] = draw.choices(options, [1 / (rank + 3) for rank in range(len(options))])
    return re.sub(r"\{(\w+)\}", lambda slot: expand(slot[1], draw), choice)


def main():
    draw = random.Random(0)
    sentences = [expand("S", draw).split() for _ in range(SENTENCES)]
    words = sorted({word for sentence in sentences for word in sentence})
    # A word at a time, since espeak-ng joins some short ones.
    sounds = dict(zip(words, phonemize(words, "en-us"), strict=True))
    lines = (" ".join(" ".join(map(sounds.get, sentence)).split()) for sentence in sentences)
    PATH.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
