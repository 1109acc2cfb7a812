"""The `DataLoader` of `unisample.backends.torch` gives a trainer what torch's own gives it."""

from pathlib import Path

import pytest

from tests.distributed.launchers import launch, reports

pytestmark = pytest.mark.filterwarnings("ignore")
SCRIPT = Path(__file__).with_name("data_loader_runs.py")


@pytest.mark.parametrize(
    "trainer",
    [
        pytest.param("others", marks=pytest.mark.needs("torch", "trainers")),
        pytest.param("transformers", marks=pytest.mark.needs("transformers")),
    ],
)
def test_on_two_processes(trainer, tmp_path):
    launch("torch", 2, tmp_path, SCRIPT, trainer)
    first, second = reports(tmp_path, 2)
    for name in first:
        assert first[name][0] == first[name][1] != [], name
        assert second[name][0] == second[name][1] != first[name][0], name


@pytest.mark.needs("lightning")
@pytest.mark.parametrize("kind", ["shuffled", "stream"])
def test_lightning_on_one_process(kind, tmp_path):
    from tests.integrations.data_loader_runs import on_both, with_lightning

    theirs, ours = on_both(with_lightning, kind, tmp_path)
    assert ours == theirs != []


@pytest.mark.needs("lightning")
def test_lightning_resumes_it(tmp_path):
    from tests.integrations.data_loader_runs import lightning_resumed

    for whole, resumed in lightning_resumed(tmp_path, [3, 11, 14]):
        assert resumed == whole
