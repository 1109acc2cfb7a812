"""`PlanTrainer` combined with TRL's `SFTTrainer` and with sentence-transformers' trainer."""

import importlib
from pathlib import Path

import pytest

import unisample as us
from tests.distributed.launchers import launch, reports
from tests.strategies import batches_of

pytestmark = pytest.mark.needs("transformers", "trl")


@pytest.fixture(scope="module")
def combined():
    return importlib.import_module("tests.integrations.transformers_subclasses")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combined")
    launch("torch", 2, folder, Path(__file__).with_name("transformers_subclasses.py"))
    return reports(folder, 2)


@pytest.mark.parametrize("name", ["sft", "embeddings"])
def test_on_two_ranks_it_trains_on_the_plan_and_resumes(combined, ranks, name):
    plan = combined.texts() if name == "sft" else combined.one_source_batches(2)
    whole = batches_of(plan, 0) + batches_of(plan, 1)
    for rank, found in enumerate(ranks):
        unbroken, resumed = found[name]
        assert unbroken["seen"] == whole[rank::2]
        assert resumed == {**unbroken, "seen": unbroken["seen"][5:]}
        assert unbroken["shares"] == {"share/first": 0.75, "share/second": 0.25}
    if name == "embeddings":
        steps = zip(*(found[name][0]["seen"] for found in ranks), strict=True)
        assert all(len(set(plan.source_of(step).ravel())) == 1 for step in steps)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"packing": True}, "trl.pack_dataset"),
        ({"shuffle_dataset": True}, "shuffle_dataset=True"),
    ],
)
def test_what_would_move_the_rows_is_refused(combined, tmp_path, options, message):
    with pytest.raises(us.UnisampleError, match=message):
        combined.sft(tmp_path, combined.texts(), **options)


def test_rows_that_trl_drops_and_sources_of_two_formats_are_refused(combined, tmp_path):
    from datasets import Dataset

    pairs = Dataset.from_dict({"prompt": ["a", "a long prompt"], "completion": ["b", "b"]})
    with pytest.raises(us.UnisampleError, match="made 1 rows of the 2"):
        combined.sft(tmp_path, us.Mix([pairs], 2), max_length=6)
    with pytest.raises(us.UnisampleError, match="Map them to one format"):
        combined.sft(tmp_path, us.Mix([combined.texts().sources[0].data, pairs], 2))


def test_sources_that_were_packed_beforehand(combined, tmp_path):
    import trl
    from datasets import Dataset

    rows = Dataset.from_dict({"input_ids": [[n + 3] * (2 + n % 3) for n in range(24)]})
    plan = us.Mix([trl.pack_dataset(rows, 9)] * 2, 2)
    trainer = combined.sft(tmp_path, plan, padding_free=True, max_length=None)
    batch = next(iter(trainer.get_train_dataloader()))
    assert (batch["position_ids"] == 0).sum() == len(batch["input_ids"].unique_consecutive()) > 2


def test_a_stream_of_tokens(combined, tmp_path):
    rows = [{"input_ids": [n + 3, 4], "labels": [n + 3, 4]} for n in range(8)]
    mix = us.StreamMix([us.Source(rows, 1)], 4, until=8)
    with pytest.raises(us.UnisampleError, match="skip_prepare_dataset"):
        combined.sft(tmp_path, mix)
    trainer = combined.sft(tmp_path, mix, dataset_kwargs={"skip_prepare_dataset": True})
    assert combined.finish(trainer)["seen"] == [[0, 1, 2, 3], [4, 5, 6, 7]] * 2


def test_batches_of_several_datasets_are_refused(combined, tmp_path):
    with pytest.raises(us.UnisampleError, match='by="batch"'):
        combined.embeddings(tmp_path, us.Mix([24, 16], 4))
