"""`PlanTrainer` and the plain `Trainer`, on two processes and on one. One launch serves all."""

import importlib
import inspect
import random
import shutil
import time
import types
from pathlib import Path

import pytest

import unisample as us
from tests.distributed.launchers import launch, reports
from tests.integrations.loaders import InParts
from tests.strategies import batches_of
from tests.workers.processes import output_of

pytestmark = pytest.mark.needs("transformers")
STREAMS = ["plain", "plain sized", "callable", "callable sized"]
WORKING = ["loader", "unprepared", "twice", "bare", "bare twice"]


@pytest.fixture(scope="module")
def runs():
    return importlib.import_module("tests.integrations.transformers_runs")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of the checkpoints that two processes have saved."""
    folder = tmp_path_factory.mktemp("transformers")
    launch("torch", 2, folder, Path(__file__).with_name("transformers_runs.py"))
    return folder


@pytest.fixture(scope="module")
def ranks(saved):
    return reports(saved, 2)


def numbers(run):
    return [batch for batch, _ in run["seen"]]


def in_turns(ranks, name):
    return [
        batch
        for step in zip(*(rank[name]["seen"] for rank in ranks), strict=True)
        for batch in step
    ]


def test_it_trains_on_the_plans_batches_and_logs_the_shares(runs, ranks):
    whole = batches_of(runs.mix(), 0) + batches_of(runs.mix(), 1)
    for rank, found in enumerate(ranks):
        assert numbers(found["unbroken"]) == whole[rank::2]
        assert found["unbroken"]["shares"] == {"share/web": 0.75, "share/1": 0.25}


def test_it_logs_the_share_of_time_spent_waiting_since_the_last_log(runs, tmp_path):
    class Stalling(runs.Rows):
        def __getitem__(self, index):
            time.sleep(0.5 * (index == 8))
            return super().__getitem__(index)

    args = runs.arguments(tmp_path, max_steps=4)
    data = Stalling(0, 16)
    trainer = runs.PlanTrainer(
        runs.Recording(), args, train_dataset=data, train_plan=us.Batches(data, 4)
    )
    runs.finish(trainer)
    shares = [entry["loader/waiting"] for entry in trainer.state.log_history if "loss" in entry]
    assert all(0 < share <= 1 for share in shares)
    assert (len(shares), shares.index(max(shares))) == (4, 2)


@pytest.mark.parametrize("step", [12, 15])
def test_a_resumed_run_has_the_same_samples_augmentations_and_weights(ranks, step):
    for found in ranks:
        unbroken = found["unbroken"]
        assert found[f"resumed {step}"] == {**unbroken, "seen": unbroken["seen"][step:]}


def test_saved_on_two_processes_and_resumed_on_one(runs, ranks, saved, tmp_path):
    checkpoint = saved / "mix/checkpoint-15"
    resumed = runs.planned(tmp_path, runs.mix(), checkpoint, gradient_accumulation_steps=2)
    assert resumed["seen"] == in_turns(ranks, "unbroken")[30:]
    assert resumed["weights"] == pytest.approx(ranks[0]["unbroken"]["weights"], abs=1e-5)
    assert resumed["shares"] == ranks[0]["unbroken"]["shares"]
    doubled = runs.planned(tmp_path, runs.mix(8, is_noisy=False), saved / "quiet/checkpoint-15")
    assert doubled["weights"] == pytest.approx(ranks[0]["quiet"]["weights"], abs=1e-5)


def test_skips_and_changes_at_the_epochs_ends_resume(runs, ranks, saved, tmp_path):
    for found in ranks:
        unbroken = found["changing"]
        assert found["changing again"] == {**unbroken, "seen": unbroken["seen"][6:]}
    alone = runs.changing(tmp_path, saved / "changing/checkpoint-6", gradient_accumulation_steps=2)
    assert alone["seen"] == in_turns(ranks, "changing")[12:]
    assert alone["shares"] == ranks[0]["changing"]["shares"]


def test_another_global_batch_is_refused_with_what_to_set(runs, saved, tmp_path):
    with pytest.raises(us.StateError, match="Set gradient_accumulation_steps=2"):
        runs.planned(tmp_path, runs.mix(), saved / "mix/checkpoint-15")


def test_a_resume_reads_no_earlier_sample(runs, tmp_path, monkeypatch):
    runs.planned(tmp_path, runs.mix(), num_train_epochs=1, save_steps=20, save_total_limit=2)
    shutil.rmtree(tmp_path / "checkpoint-24")
    read, original = [], runs.Rows.__getitem__
    monkeypatch.setattr(runs.Rows, "__getitem__", lambda *a: read.append(1) or original(*a))
    resumed = runs.planned(tmp_path, runs.mix(), True, num_train_epochs=1)
    assert (numbers(resumed), len(read)) == (batches_of(runs.mix())[20:], 16)


@pytest.mark.parametrize("kind", STREAMS)
def test_a_mix_of_streams(runs, ranks, kind):
    for rank, found in enumerate(ranks):
        unbroken, resumed = found[kind]
        options = {"backend": "numpy", "rank": rank, "world_size": 2, "collate_fn": list}
        loader = us.loader(
            runs.streams(kind), **options, tail="exact" if kind == "callable" else "pad"
        )
        whole = [[row["number"] for row in batch] for _ in range(8) for batch in loader]
        assert numbers(unbroken) == whole[:32]
        assert resumed == {**unbroken, "seen": unbroken["seen"][10:]}
        assert unbroken["shares"]["share/web"] == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("kind", STREAMS[:2])
def test_plain_streams_resume_on_one_process(runs, ranks, saved, kind, tmp_path):
    options = {"max_steps": 16, "gradient_accumulation_steps": 4}
    resumed = runs.planned(tmp_path, runs.streams(kind), saved / kind / "checkpoint-5", **options)
    assert numbers(resumed)[0] == numbers(ranks[0][kind][0])[10]


def test_a_stream_in_parts_resumes_on_one_process_at_its_open_files(runs, saved, tmp_path):
    files, options = InParts(runs.row), {"max_steps": 36, "gradient_accumulation_steps": 4}
    checkpoint = saved / "in parts" / "checkpoint-35"
    resumed = runs.planned(tmp_path, files.mix(), checkpoint, **options, **runs.IN_PARTS)
    whole = us.loader(InParts().mix(), backend="numpy", collate_fn=list)
    assert numbers(resumed) == list(whole)[140:144]
    assert files.opened <= 12


def test_epochs_of_different_lengths_need_max_steps(runs, tmp_path):
    class Growing(us.Plan):
        def num_batches(self, epoch=0):
            return 3 + epoch

        def batch(self, j, epoch=0):
            return [10 * epoch + j]

        def settings(self):
            return {}

    def train(folder, resume=None, **options):
        args = runs.arguments(tmp_path / folder, **options)
        trainer = runs.PlanTrainer(
            runs.Recording(), args, None, runs.DATA, train_plan=Growing(96, 1)
        )
        return numbers(runs.finish(trainer, resume))

    with pytest.raises(us.UnisampleError, match="Set max_steps=7"):
        train("first")
    assert train("first", max_steps=7) == [[0], [1], [2], [10], [11], [12], [13]]
    assert train("again", tmp_path / "first/checkpoint-5", max_steps=7) == [[12], [13]]


def test_columns_are_removed_and_options_passed_on(runs, tmp_path):
    import datasets

    table = datasets.Dataset.from_list(
        [{**row, "unused": [0] * row["number"]} for row in runs.DATA]
    )
    trainer = runs.PlanTrainer(
        runs.Recording(),
        runs.arguments(tmp_path, dataloader_num_workers=2),
        train_dataset=table,
        train_plan=runs.PLAN,
        loader_options={"threads": True, "timeout": 9},
    )
    loader = trainer.get_train_dataloader()
    assert isinstance(loader, us.Loader)
    assert (loader.num_workers, loader.threads, loader.timeout) == (2, True, 9)
    assert set(next(iter(loader))) == {"number", "noise", "labels"}


def test_a_checkpoint_without_the_state_is_refused_and_the_way_out_works(runs, saved, tmp_path):
    checkpoint, options = saved / "loader/checkpoint-15", {"gradient_accumulation_steps": 2}
    with pytest.raises(us.StateError, match="ignore_data_skip=True"):
        runs.planned(tmp_path, runs.mix(), checkpoint, **options)
    resumed = runs.planned(tmp_path, runs.mix(), checkpoint, ignore_data_skip=True, **options)
    assert numbers(resumed)[0] == batches_of(runs.mix(), 1)[0]


def test_a_released_state_file_opens(runs, saved, ranks, tmp_path):
    checkpoint = shutil.copytree(saved / "mix/checkpoint-15", tmp_path / "checkpoint-15")
    shutil.copy(
        Path(__file__).parents[1] / "frozen/trainer_state_v1.pt", checkpoint / "unisample_state.pt"
    )
    resumed = runs.planned(tmp_path, runs.mix(), checkpoint, gradient_accumulation_steps=2)
    assert resumed["seen"] == in_turns(ranks, "unbroken")[30:]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"train_plan": "mix"}, {}, "not a plan"),
        ({"train_plan": us.Batches(96, 4)}, {}, "train_dataset=None"),
        ({"train_dataset": [0] * 5}, {}, "dataset has 5 samples"),
        ({"train_plan": us.StreamMix([us.Source([0], 1)], 1)}, {}, "Set max_steps"),
        ({"loader_options": {"max_error": 1}}, {}, "no option 'max_error'"),
        ({}, {"per_device_train_batch_size": 16}, "per_device_train_batch_size=16"),
        ({}, {"auto_find_batch_size": True}, "auto_find_batch_size=True"),
        ({}, {"data_seed": 9}, "data_seed=9"),
    ],
)
def test_bad_input(runs, tmp_path, arguments, options, message):
    args = runs.arguments(tmp_path, **options)
    with pytest.raises(us.UnisampleError, match=message):
        runs.PlanTrainer(runs.Recording(), args, **{"train_plan": runs.mix(), **arguments})


def test_a_collator_with_a_seed_of_its_own_is_refused(runs, tmp_path):
    from transformers import ByT5Tokenizer, DataCollatorForLanguageModeling

    collator = DataCollatorForLanguageModeling(ByT5Tokenizer(mask_token="<extra_id_0>"), seed=3)
    with pytest.raises(ValueError, match="Leave seed out"):
        runs.PlanTrainer(
            runs.Recording(), runs.arguments(tmp_path), collator, train_plan=runs.mix()
        )


def test_unequal_steps_are_refused(ranks):
    assert "training would hang" in ranks[0]["exact"]


def test_evaluation_counts_each_sample_once(runs, ranks):
    rows, loss = runs.predicted()
    assert rows == list(range(13))
    for found in ranks:
        assert found["language"] == pytest.approx(runs.language_losses())
        assert found["predicted"]["own"] == [rows, pytest.approx(loss)]
        assert found["predicted"]["loader"][0] == found["predicted"]["unprepared"][0] == rows
        assert "the trainer's own loader" in found["predicted"]["exact"]


@pytest.mark.parametrize("way", WORKING)
def test_a_plain_trainer_resumes_with_the_rest_of_epoch_1(runs, ranks, way):
    whole = batches_of(runs.PLAN, 0) + batches_of(runs.PLAN, 1)
    for rank, found in enumerate(ranks):
        assert found[way] == [whole[rank::2], whole[rank::2][15:]]


@pytest.mark.parametrize("way", ["loader", "bare"])
@pytest.mark.parametrize("step", [5, 15])
def test_a_plain_trainer_on_other_processes_is_refused_and_the_way_out_works(
    runs, saved, tmp_path, way, step
):
    checkpoint = saved / way / f"checkpoint-{step}"
    assert "Set gradient_accumulation_steps" in runs.plain(tmp_path, way, checkpoint)
    whole = batches_of(runs.PLAN, 0) + batches_of(runs.PLAN, 1)
    assert runs.plain(tmp_path, way, checkpoint, gradient_accumulation_steps=2) == whole[2 * step :]


def test_get_train_sampler_gives_the_right_batches_or_names_the_fix(runs, ranks, tmp_path):
    assert all("PlanTrainer" in found[way][0] for found in ranks for way in ("indices", "batches"))
    assert runs.plain(tmp_path, "indices") == batches_of(runs.PLAN, 0) + batches_of(runs.PLAN, 1)
    assert "PlanTrainer" in runs.plain(tmp_path, "batches")


def test_the_example_trains_and_resumes(tmp_path):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel

    from tests.test_examples import run

    config = GPT2Config(
        vocab_size=257, n_embd=16, n_layer=1, n_head=2, eos_token_id=0, bos_token_id=0
    )
    GPT2LMHeadModel(config).save_pretrained(tmp_path / "tiny")
    # A token a byte. A tokenizer that is written in Python would take longer than all the rest.
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save_model(str(tmp_path / "tiny"))
    common = ["finetune_on_a_mix.py", "--model", tmp_path / "tiny", "--steps", "12", "--output"]
    unbroken = run(*common, tmp_path / "run").splitlines()[-1]
    shutil.rmtree(tmp_path / "run/checkpoint-12")
    output = run(*common, tmp_path / "run")
    assert "Resuming from" in output
    assert output.splitlines()[-1] == unbroken
    assert "prose 75%, code 25%" in unbroken


def test_the_private_names_that_we_use_are_there():
    from transformers import Trainer

    epoch = getattr(Trainer, "_run_epoch", Trainer._inner_training_loop)
    read = {"resume_from_checkpoint", "epoch", "epochs_trained", "num_update_steps_per_epoch"}
    code = inspect.unwrap(epoch).__code__
    assert read <= {*code.co_varnames, *code.co_cellvars}
    assert "dataloader" in inspect.signature(Trainer.evaluation_loop).parameters
    assert "_internal_call" in inspect.signature(Trainer.save_model).parameters


def test_a_loader_on_torch_imports_no_trainer(tmp_path):
    source = """
        import sys
        import unisample as us

        list(us.loader(range(4), us.Batches(4, 2), backend="torch"))
        print("imported:", {"accelerate", "lightning", "transformers"} & sys.modules.keys())
    """
    assert "imported: set()" in output_of(tmp_path, source)


@pytest.mark.parametrize("kind", ["plan", "mix", "stream"])
def test_a_plan_without_a_seed_takes_the_trainers_and_then_the_checkpoints(runs, tmp_path, kind):
    class Shuffled:
        def __iter__(self):
            return map(runs.row, random.sample(range(32), 32))

    def run(own=None, resume=None, **options):
        rows, args = runs.Rows(0, 32), runs.arguments(tmp_path, max_steps=8, **options)
        plan = {
            "plan": lambda: us.Batches(rows, 4, shuffle=True, seed=own),
            "mix": lambda: us.Mix([rows], 4, seed=own),
            "stream": lambda: us.StreamMix([us.Source(Shuffled(), 1)], 4, seed=own),
        }[kind]()
        data = {"train_dataset": rows} if kind == "plan" else {}
        trainer = runs.PlanTrainer(runs.Recording(), args, train_plan=plan, **data)
        return runs.finish(trainer, resume)["seen"]

    assert run(seed=1) == run(1) != run(seed=2) == run(seed=1, data_seed=2)
    as_before = run(0)
    assert run(seed=3, resume=tmp_path / "checkpoint-5") == as_before[5:]


def test_all_ranks_take_the_first_ones_seed(ranks):
    order = batches_of(us.Batches(96, 4, shuffle=True, seed=7), 0)
    assert [[n for n, _ in rank["seed by rank"]] for rank in ranks] == [order[:4:2], order[1:4:2]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, content: data[: len(data) // 2],
        lambda data, content: b"",
        lambda data, content: [1],
        lambda data, content: {"weights": 1},
        *(
            lambda data, content, change=change: content | change
            for change in ({"states": []}, {"drawn": [1]}, {"global_batch": "4"}, {"states": [{}]})
        ),
    ],
)
def test_a_damaged_or_foreign_state_file_is_a_state_error(runs, saved, tmp_path, damage):
    import torch

    folder = shutil.copytree(saved / "mix/checkpoint-5", tmp_path / "c")
    path = folder / "unisample_state.pt"
    damaged = damage(path.read_bytes(), torch.load(path, weights_only=True))
    path.write_bytes(damaged) if isinstance(damaged, bytes) else torch.save(damaged, path)
    with pytest.raises(us.StateError):
        runs.planned(tmp_path, runs.mix(), folder, gradient_accumulation_steps=2)


def test_what_the_trainer_can_not_train_on_is_refused_by_name(runs, tmp_path):
    from unisample.integrations.transformers import arguments

    def make(args, **options):
        return runs.PlanTrainer(runs.Recording(), args, train_plan=runs.mix(), **options)

    with pytest.raises(ValueError, match="sources='ids'"):
        make(runs.arguments(tmp_path), loader_options={"sources": "ids"})
    # What follows needs devices, so the arguments are made to say that they are there.
    args = runs.arguments(tmp_path, per_device_train_batch_size=4)
    args._n_gpu = 2
    with pytest.raises(ValueError, match="=4, times the 2 GPUs of this process, is not"):
        arguments.check(args, runs.mix(), None, None)
    args.parallelism_config = types.SimpleNamespace(sp_size=2)
    with pytest.raises(ValueError, match="Ulysses"):
        arguments.check(args, runs.mix(), None, None)
