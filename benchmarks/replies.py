"""How often one-word replies and the letters of the alphabet are heard right, from an English voice and from Piper.

    python -m benchmarks.replies MODEL --piper PYTHON

Each is said alone, with a full stop, and Whisper base hears each alone. A word that sounds the same counts as right.
"""

import argparse
import json
import re
from string import ascii_lowercase

import vocable
from benchmarks.sentences import Judges, Piper, speak

REPLIES = """
yes no okay thanks please sorry hello goodbye help stop wait maybe sure great fine good right later now again
water hungry tired cold hot more enough why where tomorrow
"""
SPELLINGS = """
no=know okay=ok wait=weight right=write why=y where=wear a=ay=eh b=be=bee c=see=sea d=dee e=ee f=eff g=gee h=aitch
i=eye=aye j=jay k=kay l=el=elle m=em n=en o=oh p=pee=pea q=cue=queue r=are s=ess t=tea=tee u=you v=vee w=doubleyou
x=ex z=zee=zed
"""


def misheard(texts, heard):
    usual = {spelling: group.split("=")[0] for group in SPELLINGS.split() for spelling in group.split("=")}

    def plain(text):
        letters = re.sub(r"[\W_]", "", text.lower())
        return usual.get(letters, letters)

    return {text: words.strip() for text, words in zip(texts, heard, strict=True) if plain(text) != plain(words)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--piper", metavar="PYTHON", help="that of an environment with piper-tts")
    options = parser.parse_args()
    model, judge, result = vocable.load(options.model), Judges(), {}
    speakers = {"ours": lambda texts: speak(model, texts, None)}
    if options.piper:
        speakers["piper"] = Piper(options.piper).speak
    for kind, words in (("replies", REPLIES.split()), ("letters", ascii_lowercase)):
        texts = [f"{word.capitalize()}." for word in words]
        for name, say in speakers.items():
            wrong = misheard(texts, judge.transcribe(say(texts)[0]))
            result[f"{name}_{kind}"] = {"right": len(texts) - len(wrong), "of": len(texts), "misheard": wrong}
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
