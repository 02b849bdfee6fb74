"""Language models over phonemes, and the words that they find."""
