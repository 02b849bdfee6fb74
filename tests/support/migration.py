"""Reading what a translated training command printed and saved."""

import re


def idle_keys(printed):
    lines = re.findall(r"^  (\S+(?:, \S+)*): ", printed.partition("No effect:")[2], re.MULTILINE)
    return {key for line in lines for key in line.split(", ")}


def saved_steps(run):
    return sorted(int(path.name.removeprefix("step-")) for path in (run / "checkpoints").iterdir())


def assert_has(settings, expected):
    assert {key: settings[key] for key in expected} == expected
