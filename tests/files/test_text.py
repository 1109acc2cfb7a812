import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unisample import UnisampleError, load_plan
from unisample.files.text import read_text

TEXT = "name: café\nsize: 3\n"
EXAMPLES = Path(__file__).parents[2] / "examples/plans"
every_encoding = pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@every_encoding
def test_any_editors_file_gives_the_same_text(tmp_path, encoding, end):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT


@every_encoding
@pytest.mark.parametrize("name", ["mix.yaml", "schedule.toml", "batches.json", "pk.yaml"])
def test_a_sample_plan_is_the_same_in_any_encoding(tmp_path, name, encoding):
    for path in EXAMPLES.iterdir():
        (tmp_path / path.name).write_bytes(path.read_text("utf-8").encode(encoding))
    saved, original = (load_plan(folder / name) for folder in (tmp_path, EXAMPLES))
    assert (repr(saved), saved.fingerprint(0, 0)) == (repr(original), original.fingerprint(0, 0))


@every_encoding
@given(st.lists(st.sampled_from(["ÅÄÖ", "é", "Ã", "€5", "x_y", "½", "Zoë"]), min_size=1))
def test_a_short_list_of_labels_is_never_taken_for_another_encoding(
    tmp_path_factory, encoding, labels
):
    path, text = tmp_path_factory.getbasetemp() / "labels.txt", "\n".join(["a", *labels])
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"PK\3\4\0\0", "not a text file"),
        (codecs.BOM_UTF16_LE + b"a", "not a text file"),
        (b"x" * 101, "limit of 100 bytes"),
    ],
)
def test_a_refusal_names_the_file(tmp_path, data, problem):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(UnisampleError, match=rf"a\.txt: .*{problem}"):
        read_text(tmp_path / "a.txt", 100)


def test_a_missing_file_gets_its_nearest_neighbour(tmp_path):
    (tmp_path / "mix.yaml").touch()
    with pytest.raises(UnisampleError, match=r"mix\.yml: .*Did you mean 'mix\.yaml'"):
        read_text(tmp_path / "mix.yml")


def test_a_folder_and_a_number_are_refused(tmp_path):
    with pytest.raises(UnisampleError, match="can't be read"):
        read_text(tmp_path)
    with pytest.raises(UnisampleError, match="path=0"):
        read_text(0)
