import subprocess
import sys
import textwrap

import pytest

import unisample as us

PLAN = us.Batches(4, 2)


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """A package, installed as any other would be, with one sound backend and three faulty ones."""
    info = tmp_path / "toys-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toys\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[unisample.backends]\n"
        "toy = unisample.backends.numpy:backend [toy_framework]\n"
        "rival = unisample.backends.numpy:backend [rival_framework]\n"
        "absent = toy_absent:backend [no_such_framework]\n"
        "broken = toy_broken:backend\n"
        "hollow = toy_framework:__name__\n"
    )
    (tmp_path / "toy_framework.py").touch()
    (tmp_path / "rival_framework.py").touch()
    (tmp_path / "toy_broken.py").write_text("raise RuntimeError('out of order')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("UNISAMPLE_BACKEND", raising=False)


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr


def test_import_and_listing_load_no_framework_and_no_other_library(backend):
    output = python("""
        import sys, numpy.random
        before = set(sys.modules)
        import unisample as us
        print(us.available_backends())
        list(us.loader(range(4), us.Mix([4], 2)))
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted(added - sys.stdlib_module_names - {"numpy"}))
    """)
    assert repr(backend) in output
    assert output.endswith("['unisample']\n")


def test_plugins_are_listed_where_their_framework_is_installed(plugins):
    assert {"numpy", "toy", "broken"} <= set(us.available_backends())
    assert "absent" not in us.available_backends()
    assert "toy_broken" not in sys.modules
    assert list(us.batch_sampler(PLAN, backend="toy")) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("torhc", ValueError, "Did you mean 'torch'"),
        ("absent", ImportError, "needs no_such_framework, which is not installed. Install"),
        ("broken", ImportError, "out of order. Repair or reinstall toys"),
        ("hollow", ImportError, "does not follow"),
    ],
)
def test_a_backend_that_cannot_be_had(plugins, name, kind, message):
    with pytest.raises(kind, match=message) as caught:
        us.batch_sampler(PLAN, backend=name)
    assert isinstance(caught.value, us.UnisampleError)


def test_the_default_is_the_variable_else_the_one_imported_framework(plugins, monkeypatch):
    output = python("""
        import unisample as us, toy_framework
        print(len(us.batch_sampler(us.Batches(4, 2))))
        import rival_framework
        us.batch_sampler(us.Batches(4, 2))
    """)
    assert output.startswith("2\n")
    assert "rival and toy are imported" in output
    monkeypatch.setenv("UNISAMPLE_BACKEND", "broken")
    with pytest.raises(ImportError, match="out of order"):
        us.batch_sampler(PLAN)


@pytest.mark.needs("torch")
def test_an_imported_framework_is_the_default():
    code = "import torch, unisample as us; print(type(us.batch_sampler(us.Batches(4))).__module__)"
    assert python(code).startswith("unisample.backends.torch")
