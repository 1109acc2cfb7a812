import codecs
import shutil
from pathlib import Path

import pytest

import unisample as us
from unisample import UnisampleError, load_plan
from unisample.files.documents import read_yaml
from unisample.files.text import read_text

TEXT = "name: café\nsize: 3\n"
EXAMPLES = Path(__file__).parents[2] / "examples/plans"
LABELS = {
    "cp1252": ["ÅÄÖ", "é", "Ã", "€5", "½", "Zoë"],
    "gbk": ["网页", "代码", "论文", "猫"],
    "shift_jis": ["あ", "い", "ああ", "猫"],
    "cp1251": ["кот", "пёс", "кит"],
}


@pytest.fixture
def load(tmp_path):
    """Saves a plan file in an encoding, and other files as the given bytes."""

    def load(text, encoding="utf-8", name="plan.yaml", **files):
        for stem, data in files.items():
            (tmp_path / f"{stem}.txt").write_bytes(data)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_plan(tmp_path / name)

    return load


def identity(plan):
    return repr(plan), plan.fingerprint(0, 0), plan.batch(0).tolist()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_any_editors_file_gives_the_same_text(tmp_path, encoding, end):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize("name", ["balanced.yaml", "schedule.toml", "batches.json", "pk.yaml"])
def test_a_sample_plan_is_the_same_as_windows_saves_it(tmp_path, name, encoding):
    for path in EXAMPLES.iterdir():
        (tmp_path / path.name).write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert identity(load_plan(tmp_path / name)) == identity(load_plan(EXAMPLES / name))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["pk.yaml", "people.txt"])
def test_a_file_in_utf_16_is_told_to_be_saved_as_utf_8(tmp_path, name, encoding):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text((EXAMPLES / name).read_text("utf-8"), encoding)
    with pytest.raises(UnisampleError, match=f"{name}: .*UTF-16.*Save the file as UTF-8"):
        load_plan(tmp_path / "pk.yaml")


@pytest.mark.parametrize(("source", "encoding"), [("网页", "gbk"), ("café", "cp1252")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "{version: 1, kind: Mix, batch_size: 2, sources: [{name: @, size: 4}]}"),
        ("a.toml", 'version=1\nkind="Mix"\nbatch_size=2\nsources=[{name="@", size=4}]'),
        ("a.toml", "version=1\n[schedule]\n5={@=1}"),
        ("a.json", '{"version":1,"kind":"Mix","batch_size":2,"sources":[{"name":"@","size":4}]}'),
        ("a.yaml", "{version: 1, kind: PK, p: 1, k: 1, labels: @.txt}"),
    ],
)
def test_a_name_in_another_encoding_is_refused(load, name, text, source, encoding):
    with pytest.raises(UnisampleError, match=f"{name}: .*Save the file as UTF-8") as caught:
        load(text.replace("@", source), encoding, name)
    assert str(caught.value).encode()


@pytest.mark.parametrize("encoding", LABELS)
def test_labels_and_comments_may_be_in_any_encoding(load, encoding):
    names = LABELS[encoding]
    labels, weights = names * 2, {name: n + 1 for n, name in enumerate(names)}
    wanted = identity(us.PK(labels, 2, 2, label_weights=weights))
    head = f"# {names[0]}\nversion: 1\nkind: PK\np: 2\nk: 2\nlabel_weights: {weights}\nlabels: "
    table = f"n;{names[0]}\n" + "".join(f"1;{label}\n" for label in labels)
    files = {"lines": "\r\n".join(labels).encode(encoding), "table": table.encode(encoding)}
    for form in (labels, "lines.txt", {"file": "table.txt", "column": names[0]}):
        assert identity(load(f"{head}{form}", encoding, **files)) == wanted
    toml = f'version=1 # {names[0]}\nkind="PK"\np=2\nk=2\nlabels={labels}'
    assert identity(load(toml, encoding, "a.toml")) == identity(us.PK(labels, 2, 2))


def test_a_no_break_space_from_windows_makes_no_other_label(load):
    plan = load("{version: 1, kind: PK, p: 2, k: 2, labels: a.txt}", a=b"a\na\xa0\nb c\nb\xa0c")
    assert identity(plan) == identity(us.PK([0, 0, 1, 1], 2, 2))


@pytest.mark.parametrize(
    "keys",
    [
        "kind: PK, p: 1, k: 1, labels: old.txt, label_weights: {é: 1, a: 1}",
        "kind: PK, p: 1, k: 1, labels: {file: old.txt, column: é}",
        "kind: Distinct, batch_size: 1, keys: [old.txt, new.txt]",
        "kind: Weighted, batch_size: 1, weights: old.txt",
    ],
)
def test_text_is_never_compared_across_encodings(load, keys):
    with pytest.raises(UnisampleError, match="as UTF-8"):
        load(f"{{version: 1, {keys}}}", old="é\na".encode("cp1252"), new="a\né".encode())


def test_a_config_may_have_comments_in_another_encoding_and_no_values(tmp_path):
    (tmp_path / "a.yaml").write_text("root: data # 网页", "gbk")
    assert read_yaml(tmp_path / "a.yaml") == {"root": "data"}
    (tmp_path / "a.yaml").write_text("a: 1\nroot: 网页", "gbk")
    with pytest.raises(UnisampleError, match=r"line 2.*Save the file as UTF-8"):
        read_yaml(tmp_path / "a.yaml")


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
