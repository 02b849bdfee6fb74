"""Audio codecs and text tokenizers."""
