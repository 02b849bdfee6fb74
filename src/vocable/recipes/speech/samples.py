"""What a speech stage says at each evaluation."""

from vocable.data.corpus import SpeechCorpus
from vocable.engine.stage import Evaluation, Sound
from vocable.recipes.speech.voice import Voice, stop_rate


def speak_samples(voice: Voice, corpus: SpeechCorpus, count: int) -> Evaluation:
    """The same prompts and seeds each time."""
    prompts, _ = voice._prompts(corpus, count, 0)
    spoken = voice._speak(prompts, voice._defaults)
    if not spoken:
        return Evaluation()
    media: dict[str, Sound | str | bytes] = {
        f"sample-{index}.wav": Sound(speech.audio, speech.sample_rate) for index, speech in enumerate(spoken)
    }
    media["prompts.txt"] = "".join(
        f"sample-{index}.wav\t{prompt.speaker}\t{prompt.text}\n" for index, prompt in enumerate(prompts)
    )
    return Evaluation({"stop_rate": stop_rate(spoken)}, media)
