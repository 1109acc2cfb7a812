import os
import pickle
import zipfile

import numpy as np
import pytest

import unisample as us
from unisample.compat.torchdistill.cache import load_cache, save_cache


def test_data_comes_back_as_it_was(tmp_path):
    data = {"a": [1, 2.5, None, "x", True], 3: (np.float16(2), {"b": np.eye(2, dtype="uint8")})}
    save_cache(tmp_path / "new" / "0.pt", data)
    assert repr(load_cache(tmp_path / "new" / "0.pt")) == repr(data)
    assert os.listdir(tmp_path / "new") == ["0.pt"]


def test_a_failed_write_leaves_what_was_there(tmp_path):
    save_cache(tmp_path / "0.pt", 1)
    with pytest.raises(us.UnisampleError, match=r"data\['f'\].*can't be cached"):
        save_cache(tmp_path / "0.pt", {"f": print})
    (tmp_path / "1.pt").mkdir()
    with pytest.raises(OSError, match=r"1\.pt"):
        save_cache(tmp_path / "1.pt", 2)
    assert (load_cache(tmp_path / "0.pt"), sorted(os.listdir(tmp_path))) == (1, ["0.pt", "1.pt"])


def test_damage_is_never_read_as_data(tmp_path):
    path = tmp_path / "0.pt"
    save_cache(path, np.arange(20))
    whole = path.read_bytes()
    at = whole.index(np.arange(20).tobytes()) + 9
    for content in (b"", whole[:-30], whole[:at] + b"\xff" + whole[at + 1 :]):
        path.write_bytes(content)
        with pytest.raises(us.UnisampleError, match=r"0\.pt is damaged"):
            load_cache(path)


@pytest.mark.parametrize("zipped", [False, True])
def test_reading_runs_no_code(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = tmp_path / "0.pt"
    path.write_bytes(pickle.dumps(MakesAFolder()))
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("0/data.pkl", pickle.dumps(MakesAFolder()))
    with pytest.raises(us.UnisampleError, match=r"0\.pt"):
        load_cache(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.needs("torch")
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64", "uint8", "bool"])
def test_torchs_files_and_tensors(tmp_path, dtype):
    import torch

    whole = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))
    tensors = [whole, whole.T[1:, ::2], whole[1, 1], whole[:0]]
    torch.save({"outputs": tensors, "n": 3}, tmp_path / "theirs.pt")
    save_cache(tmp_path / "ours.pt", {"outputs": tensors, "n": 3})
    for name in ("theirs.pt", "ours.pt"):
        data = load_cache(tmp_path / name)
        assert [array.tolist() for array in data["outputs"]] == [t.tolist() for t in tensors]
        assert (data["outputs"][0].dtype, data["n"]) == (dtype.replace("bfloat16", "float32"), 3)


def test_a_whole_batch_of_paths_is_no_path():
    with pytest.raises(us.UnisampleError, match="one sample's cache_file_path"):
        save_cache(["0.pt", "1.pt"], 5)
    with pytest.raises(us.UnisampleError, match="one sample's cache_file_path"):
        load_cache(["0.pt", "1.pt"])
