import codecs

import pytest

from unisample import UnisampleError
from unisample.files.text import read_text

TEXT = "name: café\nsize: 3\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_any_editors_file_gives_the_same_text(tmp_path, encoding, end):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT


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
