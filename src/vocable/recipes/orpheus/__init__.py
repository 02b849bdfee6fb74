"""Orpheus and VyvoTTS: any causal language model, its vocabulary extended with codec tokens."""
