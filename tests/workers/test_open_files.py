import os
import time
import zipfile

import pytest

import unisample as us
from tests.workers.processes import output_of

FORKED = {"backend": "numpy", "num_workers": 4, "multiprocessing_context": "fork"}


def record(number):
    return f"{number:07}\n".encode()


class Records:
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 64

    def __getitem__(self, index):
        self.file.seek(8 * index)
        time.sleep(0.001)
        return self.file.read(8)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "records").write_bytes(b"".join(map(record, range(64))))
    return tmp_path / "records"


@pytest.mark.parametrize("mode", ["rb", "r+b", "a+b"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_each_worker_has_a_position_of_its_own(path, mode, is_deleted):
    with open(path, mode, buffering=0) as file:
        if is_deleted:
            path.unlink()
        file.seek(5)
        loader = us.loader(Records(file), us.Batches(64, 2), **FORKED)
        assert [sample for batch in loader for sample in batch] == list(map(record, range(64)))
        assert file.tell() == 5


def test_a_worker_reads_on_where_the_buffer_ends(path):
    with open(path, "rb", buffering=64) as file:
        file.read(8)
        loader = us.loader(Records(file), us.Batches(64, 16), **FORKED)
        assert [sample for batch in loader for sample in batch] == list(map(record, range(64)))


def test_an_archive_that_was_opened_once(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for number in range(64):
            archive.writestr(str(number), record(number) * 4000)

    class Members(list):
        def __getitem__(self, index):
            return archive.read(str(index))[-8:]

    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        loader = us.loader(Members(range(64)), us.Batches(64, 2), **FORKED)
        assert [sample for batch in loader for sample in batch] == list(map(record, range(64)))


def test_workers_do_not_overwrite_each_others_lines(tmp_path, capfd):
    class Logging(list):
        def __getitem__(self, index):
            os.write(1, record(index))
            return log.write(record(index))

    with open(tmp_path / "log", "wb", buffering=0) as log:
        list(us.loader(Logging(range(16)), us.Batches(16), **FORKED))
    for text in ((tmp_path / "log").read_text(), capfd.readouterr().out):
        assert sorted(map(int, text.split())) == list(range(16))


def test_many_workers_stay_within_the_open_files_of_macos(tmp_path):
    script = """
        import resource
        import numpy as np
        import unisample as us

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        data = [tuple(np.full(10_000 * 5**k, n, "u1") for k in (1, 2, 3, 1)) for n in range(2)]
        if __name__ == "__main__":
            loader = us.loader(data * 96, us.Batches(192), num_workers=24, prefetch_factor=4)
            print(sum(int(batch[2][0, -1]) for batch in list(loader)))
    """
    assert output_of(tmp_path, script).split() == ["96"]
