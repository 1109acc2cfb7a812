import sys

import pytest

from unisample import UnisampleError
from unisample.files.documents import read_yaml


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **kwargs):
        (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
        return read_yaml(tmp_path / "a.yaml", *args, **kwargs)

    return read


def test_anchors_merge_keys_and_repeats(read):
    text = "a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\nc: 1\nc: &x 2\nd: *x"
    assert read(text) == {"a": {"p": 1, "q": 2}, "b": {"p": 1, "q": 3}, "c": 2, "d": 2}


def test_each_tag_gets_its_finished_value_once(read):
    calls = []

    def tag(name, value):
        calls.append((name, repr(value)))
        return "".join(value) if name == "join" else value

    text = "l: &l [a, b]\nn: &n !join [!join [x], y]\n*n : !call {k: *l}\ni: !v 3\ns: !v '3'"
    assert read(text, tag) == {
        "l": ["a", "b"],
        "n": "xy",
        "xy": {"k": ["a", "b"]},
        "i": 3,
        "s": "3",
    }
    assert calls[:3] == [("join", "['x']"), ("join", "['x', 'y']"), ("call", "{'k': ['a', 'b']}")]
    assert len(calls) == 5


def test_literal_keeps_what_was_typed(read):
    assert read("[no, 010, 1:30, 2024-01-02, ~]", literal=True) == [
        *("no", "010", "1:30", "2024-01-02"),
        None,
    ]
    with pytest.raises(UnisampleError, match=r"line 2.*'a' is given twice"):
        read("a: 1\na: 2", literal=True)


def chain(link, length):
    return "a0: &a0 {k: 1}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {link.replace('@', f'*a{i}')}\n" for i in range(length)
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: !join [b]", "line 1.*!join"),
        ("a: !!python/name:os.getcwd", "python/name"),
        ("a:\n\tb: 1", "line 2.*not tabs"),
        ("a: 2024-13-45", "not a valid timestamp"),
        ("a: 1\nb: \x01", "line 2.*U.0001"),
        ("a: 1\n---\nb: 2", "single document"),
        ("&a [*a]", "inside itself"),
        ("[" * 200, "nesting"),
        (chain("[@]", 70), "nesting"),
        (chain("[@, @, @, @]", 30), "100,000 values"),
        (chain("{<<: [@, @, @]}", 30), "100,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_file_and_the_cause(read, text, problem):
    with pytest.raises(UnisampleError, match=rf"a\.yaml.*{problem}"):
        read(text)


def test_without_pyyaml_the_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ImportError, match=r"unisample\[yaml\]"):
        read("a: 1")
