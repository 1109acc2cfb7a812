import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unisample as us
from tests.testing.plugins import register

SAMPLES = Path(__file__).parents[2] / "examples" / "plans"
MIX = str(SAMPLES / "mix.yaml")


def write_mix(folder, names):
    sources = [{"name": name, "size": 10 + n} for n, name in enumerate(names)]
    plan = {"version": 1, "kind": "Mix", "batch_size": 4, "sources": sources}
    (folder / "mix.json").write_text(json.dumps(plan))
    return folder / "mix.json"


def test_inspect_prints_the_report_that_python_gives(run):
    report = us.inspect(us.load_plan(MIX), world_size=8, epochs=3)
    status, out, err = run("inspect", MIX, "--world-size", 8, "--epochs", "3e0")
    assert (status, err) == (0, "")
    assert out.replace("─", "").split() == str(report).split()
    out = run("inspect", MIX, "--world-size=8", "--epochs=3", "--json")[1]
    assert json.loads(out) == report.to_dict()


def test_one_report_has_block_opens_the_slowest_rank_and_ranks_without_a_source(run, tmp_path):
    np.save(tmp_path / "lengths.npy", np.random.default_rng(0).lognormal(5, 0.9, 4000))

    def inspect(runs, *options):
        text = {"kind": "Buckets", "lengths": "lengths.npy", "batch_size": 8, "run_length": runs}
        sources = [
            {"name": "web", "size": 6400, "weight": 3, "shuffle": {"sizes": 50, "readers": runs}},
            {"name": "text", "weight": 1, "plan": text},
        ]
        mix = {"kind": "Mix", "batch_size": 8, "by": "batch", "run_length": runs, "until": 6400}
        (tmp_path / "mix.json").write_text(json.dumps({"version": 1, **mix, "sources": sources}))
        return run("inspect", tmp_path / "mix.json", "--world-size=4", "--num-workers=2", *options)

    out = " ".join(inspect(1)[1].split())
    assert "Blocks of web: each is opened 6 times" in out
    assert "Slowest rank (text): 1." in out
    assert '"text" never reaches 3 ranks' in out
    mended = json.loads(inspect(8, "--json")[1])
    web, text = mended["sources"]
    assert web["block_opens"] < 1.1
    assert text["slowest_rank"] < 1.1
    assert (web["ranks_without"], text["ranks_without"], mended["warnings"]) == (0, 0, [])


def test_warnings_of_the_file_and_of_the_run_are_in_the_report(run, tmp_path):
    text = Path(MIX).read_text("utf-8").replace("4_000", "40").replace("20%", "10%")
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    status, out, err = run("inspect", tmp_path / "a.yaml", "--json")
    assert (status, err) == (0, "")
    assert "add up to 90%" in json.loads(out)["warnings"][0]
    assert "is repeated 429 times" in json.loads(out)["warnings"][1]


@pytest.mark.filterwarnings("ignore:The value of the smallest subnormal")  # once Jittor has run
def test_names_are_text_and_never_markup(run, tmp_path):
    names = ["[/bold]", "[red]x", ":smile:", "$\\nope{$", "_low", "\x1b[2J", "写真"]
    file = write_mix(tmp_path, names)
    status, out, err = run("inspect", file, "--plot", tmp_path / "a.png")
    assert (status, err) == (0, "")
    assert all(name.replace("\x1b", "\\x1b") in out for name in names)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_shows_the_schedule_and_ends_at_the_reports_coverage(tmp_path):
    from unisample.cli.plot import draw

    plan = us.load_plan(SAMPLES / "schedule.toml")
    report = us.inspect(plan, world_size=64)
    above, below = draw(plan, report).axes
    assert above.patches[0].get_data().values[[0, -1]] == pytest.approx([0.8, 0.3], abs=1e-6)
    seen = [1 - source.never_seen / source.size for source in report.sources]
    assert [line.get_ydata()[-1] for line in below.lines] == pytest.approx(seen)
    plan = us.Mix(range(1, 30), 8)
    assert draw(plan, us.inspect(plan)).legends[0].get_texts()[0].get_text() == "20 others"


def test_the_plot_draws_no_coverage_that_it_does_not_know():
    from unisample.cli.plot import draw

    plan = us.Mix([us.Source(3, plan=us.Weighted([1, 1, 0], 1))], 8, until=24_000)
    below = draw(plan, us.inspect(plan)).axes[1]
    seen = below.lines[0].get_ydata()
    assert (seen[1], np.isnan(seen[-1])) == (2 / 3, True)
    assert "line ends" in below.get_title()


def test_the_legend_tells_names_apart_whatever_fonts_there_are():
    from unisample.cli.plot import draw

    # Of Matplotlib's own fonts, not the usual one has the first name, and none the second.
    plan = us.Mix([us.Source(4, name="\u2a0c\u29c9"), us.Source(4, name="é\U000e0fff")], 2)
    texts = draw(plan, us.inspect(plan)).legends[0].get_texts()
    assert [text.get_text() for text in texts] == ["é\\U000e0fff", "\u2a0c\u29c9"]


def test_steps_are_counted_through_epochs_that_differ_in_length(run, tmp_path):
    from unisample.cli.plot import draw

    file = tmp_path / "a.yaml"
    file.write_text("{version: 1, kind: MultiScale, size: 50, scales: [64, 32], batch_size: 4}")
    plan = us.load_plan(file)
    sampler = us.batch_sampler(plan, backend="numpy", world_size=1)
    epochs = [list(sampler) for _ in range(6)]
    assert len(set(map(len, epochs))) > 1
    places = [(e, s) for e, batches in enumerate(epochs) for s in range(len(batches))]
    for step, (epoch, within) in enumerate(places):
        shown = json.loads(run("batches", file, "--step", step, "--json")[1])
        assert (shown["step"], shown["epoch"], shown["step_in_epoch"]) == (step, epoch, within)
        assert shown["batches"][0]["indices"] == [row[-1] for row in epochs[epoch][within]]
    report = us.inspect(plan, epochs=6)
    assert f"{len(epochs[0])} steps in the first epoch" in str(report)
    starts = [line.get_xdata()[0] for line in draw(plan, report).axes[0].lines]
    assert starts == [places.index((epoch, 0)) for epoch in range(1, 6)]


def test_a_step_too_large_to_list_is_refused(run, tmp_path):
    (tmp_path / "a.yaml").write_text("{version: 1, kind: Batches, size: 4e18, batch_size: 4e18}")
    status, _, err = run("batches", tmp_path / "a.yaml", "--step", 0)
    assert (status, "too many to list" in err) == (1, True)


@pytest.mark.parametrize("name", ["nested.yaml", "multi_scale.yaml", "buckets.toml"])
@pytest.mark.parametrize("tail", ["pad", "exact"])
@pytest.mark.filterwarnings("ignore::unisample.errors.UnisampleWarning")
def test_batches_shows_what_each_rank_got(run, name, tail):
    plan, where = us.load_plan(SAMPLES / name), {"world_size": 5, "tail": tail}
    samplers = [us.batch_sampler(plan, backend="numpy", rank=r, **where) for r in range(5)]
    ranks = [[list(sampler) for _ in range(2)][1] for sampler in samplers]
    last = len(ranks[0]) - 1
    step = us.inspect(plan, **where).steps + last
    common = ("batches", SAMPLES / name, "--world-size", 5, "--tail", tail)
    shown = json.loads(run(*common, "--step", step, "--json")[1])
    assert shown == json.loads(run(*common, "--step", last, "--epoch", 1, "--json")[1])
    starts = np.cumsum([0, *getattr(plan, "sizes", ())])
    for batch, got in zip(shown["batches"], ranks, strict=True):
        parts = [(starts[part["source"]], part["indices"]) for part in batch["sources"]]
        indices = [start + index for start, own in parts for index in own]
        rows = [(*batch["scale"], index) for index in indices] if "scale" in batch else indices
        assert rows == (got[last] if last < len(got) else [])
    out = run(*common, "--step", step, "--rank", 0)[1]
    assert all(str(index) in out.split() for index in shown["batches"][0]["sources"][0]["indices"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspct"], 2, "Did you mean 'inspect'"),
        (["inspect", MIX, "--worldsize", "2"], 2, "Did you mean '--world-size'"),
        (["inspect", MIX, "--epochs", "many"], 2, "not a number"),
        (["inspect", MIX, "--epochs", "0"], 1, "epochs=0"),
        (["inspect", SAMPLES / "mix.yml"], 1, "Did you mean 'mix.yaml'"),
        (["inspect", MIX, "--plot", SAMPLES / "nowhere" / "a.png"], 1, "can't be written"),
        (["inspect", MIX, "--plot", "a.pgf"], 1, "Did you mean '.p"),
        (["inspect", MIX, "--plot", "picture"], 1, "Choose from: .png"),
        (["batches", MIX, "--step", "0", "--rank", "2", "--world-size", "2"], 1, "rank=2"),
        (["batches", MIX, "--step", "9999", "--epoch", "0"], 1, "past the 2,679 steps"),
        (["backends", "nunpy"], 1, "Did you mean 'numpy'"),
    ],
)
def test_a_mistake_is_a_message_and_a_status(run, arguments, status, message):
    result = run(*arguments)
    assert result[:2] == (status, "")
    assert message in result[2]


@pytest.mark.parametrize(("module", "options"), [("rich", []), ("matplotlib", ["--plot", "a.png"])])
def test_without_the_extra_it_says_what_to_install(run, monkeypatch, module, options):
    monkeypatch.setitem(sys.modules, module, None)
    status, _, err = run("inspect", MIX, *options)
    assert status == 1
    assert 'pip install "unisample[cli]"' in err
    assert run("inspect", MIX, "--json")[0] == 0


def test_backends_says_why_one_fails(run, tmp_path, monkeypatch):
    (tmp_path / "toy_raises.py").write_text("raise OSError('libtoy.so is missing')")
    (tmp_path / "toy_dies.py").write_text("import os; os.write(2, b'bad CPU'); os._exit(3)")
    entries = {"raises": "toy_raises:b", "dies": "toy_dies:b", "absent": "toy:b [toy_absent]"}
    register(tmp_path, entries)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    status, out, _ = run("backends", "numpy", *entries)
    rows = [line.split() for line in out.splitlines()[2:6]]
    assert status == 0
    assert rows[0] == ["numpy", "ready", "numpy", np.__version__, "unisample", us.__version__]
    assert [row[1:-2] for row in rows[1:]] == [["broken"], ["broken"], ["not", "installed"]]
    assert all(why in out for why in ("libtoy.so is", "status 3", "bad CPU", "needs toy_absent"))


def test_it_runs_as_a_module_on_a_console_without_accents(tmp_path):
    command = [sys.executable, "-m", "unisample", "inspect", MIX]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert b"caf\\xe9 menus" in done.stdout
