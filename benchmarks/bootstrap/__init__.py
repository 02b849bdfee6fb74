"""Does a speech language model learn to read from the speech of small voices? See __main__.py."""
