from vocable.text.parts import sentences

__all__ = ["sentences"]
