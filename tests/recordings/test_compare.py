import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from unisample.cli.main import main

IMAGES = np.random.default_rng(0).normal(size=(12, 3, 20, 30))


def batches(order=range(12), change=lambda images: images, size=4):
    parts = np.reshape(order, (-1, size))
    return [
        (change(IMAGES[part]), {"label": part % 3, "name": list(map(str, part))}) for part in parts
    ]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")

    def compare(first, second, **options):
        us.record(first, folder / "a.jsonl"), us.record(second, folder / "b.jsonl")
        return us.compare(folder / "a.jsonl", folder / "b.jsonl", **options)

    return compare


def one_pixel(images):
    images[2, 1, 5, 7] += 0.05
    return images


def test_other_values_come_with_whether_the_other_fields_differ_too(compared):
    assert str(compared(batches(), batches(change=np.abs))).endswith("The other fields agree.")
    both = compared(batches(), batches(np.roll(range(12), 1), np.abs))
    assert str(both).endswith("['label'] differs too.")


def test_it_overlooks_what_a_port_must_change(compared, backend):
    data = [(IMAGES[i], {"label": np.int32(i % 3), "name": str(i)}) for i in range(12)]
    ported = us.loader(data, us.Batches(12, 4), backend=backend)
    found = compared(batches(change=np.float32), ported)
    assert (found.same, bool(found), found.step) == (True, True, None)
    assert {"tuple against list", "int64 against int32"} <= set(found.overlooked)
    assert "all 3 steps agree" in str(found)
    assert ("numpy.ndarray against" in str(found)) == (backend != "numpy")


@pytest.mark.parametrize(
    ("other", "expected", "words"),
    [
        (
            batches([*range(5), 6, 5, *range(7, 12)]),
            ("order", 1, "batch[0]", 1),
            "step 1, sample 2",
        ),
        (batches([*range(3), 11, *range(4, 11), 3]), ("order", 0, "batch[0]", 3), "same samples"),
        (batches([1, 0, *range(2, 11), 2]), ("order", 0, "batch[0]", 0), "order"),
        (batches([4, *range(1, 4), 0, *range(5, 11), 2]), ("order", 0, "batch[0]", 0), "order"),
        (batches(change=one_pixel), ("values", 0, "batch[0]", 2), "with a norm of"),
        (batches(change=lambda x: x * 1.001), ("values", 0, "batch[0]", 0), "with a norm of"),
        (batches(change=lambda x: x[..., ::-1]), ("values", 0, "batch[0]", 0), "after a flip"),
        (
            batches(change=lambda x: x.transpose(0, 2, 3, 1)),
            ("shape", 0, "batch[0]", None),
            "layout",
        ),
        (batches(size=6), ("shape", 0, "batch[0]", None), "(4, 3, 20, 30) against (6, 3, 20, 30)"),
        (batches(change=np.uint8), ("type", 0, "batch[0]", None), "float64 against uint8"),
        ([b[:1] for b in batches()], ("fields", 0, "batch[1]['label']", None), "only the first"),
        (batches()[:2], ("steps", 2, None, None), "the first has 3, and the second 2"),
    ],
)
def test_it_names_the_first_difference(compared, other, expected, words):
    found = compared(batches(), other)
    assert not found
    assert (found.kind, found.step, found.field, found.sample) == expected
    assert words in str(found)


@given(
    st.integers(1, 3000) | st.integers(30_000, 70_000),
    st.integers(0, 2**32 - 1),
    st.sampled_from([1e-20, 1, 1e20]),
)
def test_rounding_is_no_difference_and_any_integer_is(compared, size, seed, scale):
    rng = np.random.default_rng(seed)
    floats, integers = (
        rng.normal(size=(2, size)) * scale,
        rng.integers(2 ** (seed % 63), size=(2, size)),
    )
    noisy = floats * (1 + rng.uniform(-9e-6, 9e-6, floats.shape))
    assert compared([[floats, integers]], [[noisy.astype("float32"), integers]]).same
    assert compared([floats], [floats.astype("float32")], rtol=0).same
    changed = integers.copy()
    changed[1, seed % size] += 1
    assert compared([integers], [changed]).sample == 1


@dataclasses.dataclass
class Boxes:
    boxes: list
    path: Path


ODD = [
    *(
        3,
        0.5,
        True,
        1j,
        "a",
        "b",
        b"a",
        None,
        [],
        [1, 2],
        [2, 1],
        np.array(["x", "y"]),
        np.zeros((2, 0)),
    ),
    *(
        np.array([[np.nan, 1]]),
        np.array([[1, np.nan]]),
        np.array([[np.inf, 1]]),
        [2**70],
        [2**70 + 1],
    ),
    *(Boxes([np.ones((1, 4)), np.ones((2, 4))], Path("a")), Boxes([np.ones((1, 4))], Path("a"))),
]


def test_any_kind_of_batch_is_the_same_as_itself_alone(compared):
    for (i, first), (j, second) in itertools.product(enumerate(ODD), repeat=2):
        assert compared([first], [second]).same == (i == j), (first, second)


def test_a_recording_is_small_and_takes_only_its_steps(tmp_path):
    endless = (np.full((8, 10**4), step / 7) for step in itertools.count())
    assert us.record(endless, path := tmp_path / "new" / "a.jsonl", steps=5) == 5
    assert next(endless)[0, 0] == 5 / 7
    assert path.stat().st_size < 5 * 8 * 120


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError])
def test_a_recording_is_written_whole_or_not_at_all(tmp_path, fault):
    def failing():
        yield 1
        raise fault

    us.record([1], path := tmp_path / "a.jsonl")
    before = path.read_bytes()
    with pytest.raises(fault):
        us.record(failing(), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_bad_arguments(tmp_path):
    (endless := []).append(endless)
    for arguments, message in (
        (([], tmp_path / "a"), "gave no batch"),
        (("a.jsonl", tmp_path / "a"), "not a loader"),
        (([1], tmp_path / "a", 0), "steps=0"),
        (([1], None), "path=None"),
        (([object()], tmp_path / "a"), "batch is a object"),
        (([endless], tmp_path / "a"), "can't be recorded"),
    ):
        with pytest.raises(us.UnisampleError, match=message):
            us.record(*arguments)
    with pytest.raises(us.UnisampleError, match="rtol=-1"):
        us.compare("a", "b", rtol=-1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda text: text, 0, "The same"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n", 0, "The same"),
        (lambda text: text[: len(text) // 2], 2, "damaged or cut short"),
        (lambda text: text.rsplit("\n", 2)[0], 2, "damaged or cut short"),
        (lambda text: text.replace("0.", "1.", 1), 2, "damaged"),
        (lambda text: text.replace('"version":1', '"version":2'), 2, "Upgrade unisample"),
        (lambda text: '{"text": "a corpus"}\n', 2, "not a recording"),
        (lambda text: "[" * 10**5, 2, "not a recording"),
        (lambda text: "", 2, "not a recording"),
    ],
)
def test_the_command_on_files_as_they_come(tmp_path, capsys, change, status, words):
    us.record(batches(), first := tmp_path / "a.jsonl")
    (second := tmp_path / "b.jsonl").write_bytes(change(first.read_text()).encode())
    assert main(["compare", str(first), str(second)]) == status
    assert words in capsys.readouterr()[status // 2]


def test_the_command_on_a_difference_keeps_text_as_text(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in "ab"]
    for value, path in zip((1.0, 1.01), paths, strict=True):
        us.record([type("\x1b[2J", (dict,), {"__module__": path[-1]})({"\x1b[2J": value})], path)
    assert main(["compare", *paths]) == 1
    assert "\x1b" not in (said := capsys.readouterr().out)
    assert said.count("x1b[2J") == 3
    assert main(["compare", *paths, "--rtol", "0.1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["same"]
    assert main(["compare", paths[0], paths[0] + "x"]) == 2
