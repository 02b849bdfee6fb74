SAMPLE_RATE = 44100


class SoundFont:
    pass
