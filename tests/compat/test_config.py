import os

import pytest

import unisample as us
from tests.compat.helpers import CONFIGS
from unisample.compat import Deferred, read_config
from unisample.compat.torchdistill import build_data_loader


def read(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return read_config(tmp_path / "config.yaml")


def test_tags_that_name_code_stay_data():
    config = read_config(CONFIGS / "torchdistill.yaml")
    dataset = config["datasets"]["pairs/train"]
    assert repr(dataset) == "!import_call no_such_package.Pairs"
    assert dataset.value["init"]["kwargs"]["root"] == "./data/pairs"
    weights = Deferred("import_get", {"key": "no_such_package.Weights"})
    assert config["models"]["weights"] == Deferred("getattr", [weights, "V1"])


def test_tags_of_plain_data_are_worked_out(tmp_path):
    text = """
    sizes: &sizes [4, 8]
    ? !join [run, '-', 3]
    : !access_by_index_or_key {data: *sizes, index_or_key: 1}
    home: !expanduser '~'
    later: !join [!import_get {key: a.b}, c]
    """
    config = read(tmp_path, text)
    assert (config["run-3"], config["home"]) == (8, os.path.expanduser("~"))
    assert config["later"].tag == "join"


def test_nothing_is_called_by_reading_or_building(tmp_path):
    made = tmp_path / "made"
    config = read(
        tmp_path, f"collate_fn: !import_call {{key: os.mkdir, init: {{args: ['{made}']}}}}"
    )
    with pytest.raises(us.UnisampleError, match=r"collate_fn names 'os\.mkdir'.*register_import"):
        build_data_loader([1], config, False, backend="numpy")
    assert not made.exists()


@pytest.mark.parametrize("text", ["", "- a list", "a: [", "a: *nowhere"])
def test_a_file_that_is_no_config(tmp_path, text):
    with pytest.raises(us.UnisampleError, match=r"config\.yaml"):
        read(tmp_path, text)
