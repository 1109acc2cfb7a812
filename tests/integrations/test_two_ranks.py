"""accelerate and Lightning on two processes. One launch answers all the tests."""

import pytest

from tests.backends.native import expected
from tests.distributed.launchers import ROOT, launch, reports
from tests.integrations import two_ranks
from tests.integrations.loaders import PLAN, InParts, lists, loader, outcome, sized
from tests.workers.processes import output_of

pytestmark = pytest.mark.needs("torch", "trainers")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from tests.integrations import lightning_runs

    folder = tmp_path_factory.mktemp("trainers")
    saving = lightning_runs.checkpoints(folder / "alone", every_n_train_steps=4)
    lightning_runs.fit(loader, max_epochs=1, callbacks=[saving])
    launch("torch", 2, folder, two_ranks.__file__)
    return folder


@pytest.fixture(scope="module")
def ranks(saved):
    return reports(saved, 2)


def share(rank, *epochs):
    return [batch for epoch in epochs for batch in expected(epoch, PLAN)[rank::2]]


@pytest.mark.parametrize("way", ["loader", "bare"])
def test_accelerate_gives_each_rank_eight_batches(ranks, way):
    for rank, found in enumerate(ranks):
        assert found["accelerate"][way] == [8, share(rank, 0), share(rank, 1)]


@pytest.mark.parametrize("way", ["sharded", "unwrapped", "dispatched"])
def test_accelerate_never_shards_twice(ranks, way):
    for found in ranks:
        assert "rank=0, world_size=1" in found["accelerate"][way]


def test_accelerate_refuses_a_loader_that_nobody_shards(ranks):
    assert "same batches" in ranks[1]["accelerate"]["whole"]


def test_gather_for_metrics_cuts_the_padding_off_or_fails(ranks):
    assert ranks[0]["accelerate"]["gathered"] == [list(range(size)) for size in (13, 16, 17)]
    assert "repeats 1" in ranks[0]["accelerate"]["padded"]


def test_a_prepared_loader_has_the_attributes_of_accelerates_own(ranks):
    own, ours = ranks[1]["accelerate"]["attributes"]
    assert ours == own


@pytest.mark.parametrize("kind", ["iterable", "callable"])
def test_accelerates_checkpoint_resumes_a_stream(ranks, kind):
    for found in ranks:
        resumed, unbroken = found["accelerate"][kind]
        assert resumed == unbroken


def test_accelerate_saves_all_ranks_states_of_a_stream_in_parts(saved):
    from accelerate import Accelerator

    accelerator, files = Accelerator(cpu=True), InParts()
    prepared = accelerator.prepare(files())
    accelerator.load_state(str(saved / "accelerate in parts"))
    assert lists(prepared) == lists(InParts()())[142:]
    assert files.opened <= 12


def test_lightning_saves_all_ranks_states_of_a_stream_in_parts(saved):
    from tests.integrations import lightning_runs

    files, whole = InParts(), lists(InParts()())
    assert lightning_runs.fit(files, saved / "in parts/71.ckpt", max_epochs=1) == whole[142:]
    assert files.opened <= 12


def test_tensor_parallel_ranks_get_the_same_batches(ranks):
    assert [found["accelerate"]["tensor parallel"] for found in ranks] == [expected(0, PLAN)] * 2


def test_accelerates_checkpoint_holds_the_loaders_state(ranks):
    for rank, found in enumerate(ranks):
        assert found["accelerate"]["resumed"] == share(rank, 2)[3:]


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_shards_once_with_a_new_order_each_epoch(ranks, way, hook):
    for rank, found in enumerate(ranks):
        assert found["lightning"][f"fit {way} {hook}"] == share(rank, 0, 1, 2)


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_predicts_each_sample_once(ranks, way, hook):
    both = [found["lightning"][f"predict {way} {hook}"] for found in ranks]
    assert sorted(i for batches, _ in both for batch in batches for i in batch) == [*range(17)]
    assert all(batches == indices for batches, indices in both)


@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_predict_refuses_padding(ranks, way):
    assert 'tail="exact"' in ranks[0]["lightning"][f"padded {way}"]


def test_lightning_refuses_a_sampler_of_another_world(ranks):
    assert "use_distributed_sampler=False" in ranks[1]["lightning"]["another world"]


def test_lightning_resumes_in_mid_epoch_and_at_an_epochs_end(ranks):
    for rank, found in enumerate(ranks):
        assert found["lightning"]["middle"] == share(rank, 0, 1, 2)[11:]
        assert found["lightning"]["end"] == share(rank, 2)


def test_lightning_on_more_devices_is_refused_and_the_way_out_works(ranks):
    halved = sized(2)
    for rank, found in enumerate(ranks):
        refusal, batches = found["lightning"]["from one device"]
        assert "Set the plan's batch_size" in refusal
        whole = [batch for epoch in range(3) for batch in expected(epoch, halved)]
        assert batches == whole[8:][rank::2]


def test_lightning_on_fewer_devices_loses_nothing_or_is_refused(saved):
    from tests.integrations import lightning_runs

    def resumed(name):
        return outcome(lambda: lightning_runs.fit(loader, saved / name, max_epochs=3))

    whole = [batch for epoch in range(3) for batch in expected(epoch, PLAN)]
    assert (resumed("middle/11.ckpt"), resumed("end/16.ckpt")) == (whole[22:], whole[32:])
    assert "Set the plan's batch_size" in resumed("last/8.ckpt")


def test_lightnings_validation_mean_is_exact_by_the_recipe(ranks):
    assert [found["lightning"]["mean"] for found in ranks] == [6, 6]


def test_made_before_lightning_has_started_its_processes(tmp_path):
    source = f"""
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        import torch, unisample as us
        from tests.distributed.launchers import report
        from tests.integrations.lightning_runs import fit
        from unisample.compat.torch import DistributedSampler

        sampler = DistributedSampler(range(8), shuffle=False)
        ported = torch.utils.data.DataLoader(range(8), 2, sampler=sampler)
        plain = us.loader(range(8), us.Batches(8, 2), backend="numpy", collate_fn=torch.tensor)
        early = [len(ported), len(plain), next(iter(plain)).tolist()]
        seen = [fit(lambda: each, devices=2, max_epochs=1) for each in (ported, plain)]
        report(torch.distributed.get_rank(), [early, *seen])
        torch.distributed.barrier()
    """
    launcher = ["env", "-C", str(tmp_path), "GLOO_SOCKET_IFNAME=lo"]
    output_of(tmp_path, source, launcher=launcher)
    assert reports(tmp_path, 2) == [
        [[4, 4, [0, 1]], [[0, 2], [4, 6]], [[0, 1], [4, 5]]],
        [[4, 4, [0, 1]], [[1, 3], [5, 7]], [[2, 3], [6, 7]]],
    ]
