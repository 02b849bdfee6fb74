import pytest

from vocable.errors import UserError
from vocable.recipes.voxinstruct.requests import read_requests


def test_upstreams_lines_and_their_looser_forms(tmp_path):
    (tmp_path / "voice.wav").touch()
    lines = [
        "0001|1|“你好。”|",
        "",
        '../a/b.wav| en |Say "x|y"|voice.wav',
        "3||Hello",
        '4|0.0|"Hi, you"||',
        '5\t1\t"Say ""no"""\t',
    ]
    (tmp_path / "list").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    read = read_requests(tmp_path / "list", ["en", "zh"])
    assert [(line.name, line.language, line.instruction, line.prompt) for line in read] == [
        ("0001", "zh", "“你好。”", None),
        (".._a_b", "en", 'Say "x|y"', tmp_path / "voice.wav"),
        ("3", None, "Hello", None),
        ("4", "en", '"Hi, you"', None),
        ("5", "zh", 'Say "no"', None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a|0|Hi|\nb|0|Hi|absent.wav", "list:2: the speech prompt absent.wav was not found"),
        ("a|0|Hi|\nA|0|Ho|", "list:2: the name 'A' is taken"),
        ("Hello", "list:1: expected name"),
        ("a|0| |", "list:1: the instruction is empty"),
        ("\n", "lists no requests"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(UserError, match=message):
        read_requests(tmp_path / "list", ["en", "zh"])
