"""A speech model behind OpenAI's speech API."""
