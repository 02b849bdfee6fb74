"""The studio: one local page that takes a voice from recording to download. It reaches speech through the API."""
