"""One HTML page to look at and listen to. It knows a run's files, and nothing of its recipe."""

REPORT_FILE = "report.html"

SAMPLES = "samples"
REFERENCES = "reference"
"""In RUN/samples, beside the folder of each step: media that stay the same through the run."""
