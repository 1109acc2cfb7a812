"""A recording and a `DataLoader`'s state, each in format 1."""

import json
from pathlib import Path

import numpy as np

import unisample as us
from unisample.backends.numpy import DataLoader

HERE = Path(__file__).parent
DATA = [(np.linspace(0, n, 700, dtype="float32"), {"id": n, "name": f"s{n}"}) for n in range(6)]


def loader():
    return DataLoader(DATA, 2, shuffle=True, generator=7)


def test_a_released_recording_compares(tmp_path):
    us.record(loader(), tmp_path / "now.jsonl")
    assert us.compare(HERE / "recording_v1.jsonl", tmp_path / "now.jsonl", rtol=0).same


def test_a_released_state_resumes():
    def ids(batches):
        return [fields["id"].tolist() for _, fields in batches]

    whole, resumed = loader(), loader()
    resumed.load_state_dict(json.loads((HERE / "data_loader_state_v1.json").read_text()))
    assert [ids(resumed), ids(resumed)] == [ids(whole)[1:], ids(whole)]
