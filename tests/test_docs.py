"""Every code block of the README and the docs, and every example in a docstring, runs.

A page's blocks run in order, as one script, in a folder with a copy of `examples/`. A comment just
above a block may say `needs: torch trainers`, or `file: NAME` to save the block and not run it.
"""

import doctest
import importlib
import inspect
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import unisample as us
from tests.distributed.launchers import free_port

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^((?:<!--[^\n]*-->\n)*)```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The README's two commands, which `test_installing.py` runs in a clone.
BY_CI = "ci"


class Block(NamedTuple):
    language: str
    code: str
    needs: frozenset
    file: str | None

    def as_python(self):
        if self.file:
            return f"__import__('pathlib').Path({self.file!r}).write_text({self.code!r}, 'utf-8')"
        if self.language == "sh":
            return f"__import__('subprocess').run(['bash', '-ec', {self.code!r}], check=True)"
        assert self.language == "python", f"nothing runs or saves this block:\n{self.code}"
        return self.code


def blocks(page):
    for comments, language, code in BLOCK.findall(page.read_text("utf-8")):
        notes = dict(re.findall(r"<!-- (\w+): (.*?) -->", comments))
        if language != "text" or "file" in notes:
            yield Block(
                language, code, frozenset(notes.get("needs", "").split()), notes.get("file")
            )


def page_name(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def scripts():
    for page in PAGES:
        runs = {
            block.needs for block in blocks(page) if not block.file and BY_CI not in block.needs
        }
        for needs in sorted(runs, key=sorted):
            name = "-".join([page_name(page), *sorted(needs)])
            yield pytest.param(page, needs, id=name, marks=pytest.mark.needs(*needs))


@pytest.mark.parametrize(("page", "needs"), list(scripts()))
def test_a_page_runs(page, needs, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = "\n".join(block.as_python() for block in blocks(page) if block.needs <= needs)
    (tmp_path / "page.py").write_text(script, "utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        # Environments run side by side, and would all take torchrun's default port.
        env={**os.environ, "PATH": path, "PET_MASTER_PORT": str(free_port())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "UnisampleWarning" not in done.stderr


def test_the_blocks_left_to_ci_are_the_readmes_commands():
    left = {block.code for page in PAGES for block in blocks(page) if BY_CI in block.needs}
    assert left == {block.code for block in blocks(ROOT / "README.md") if block.language == "sh"}
    assert any(code in (ROOT / ".ci/run").read_text() for code in left)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in [*slugs, *in_the_reference(path)]


def in_the_reference(page=ROOT / "docs/reference.md"):
    return re.findall(r"^::: (\S+)", page.read_text("utf-8"), re.MULTILINE)


def test_the_reference_has_every_public_name_of_its_modules():
    """A name that several modules have stands once."""
    names = [name for name in in_the_reference() if not re.search("jittor|transformers", name)]
    listed = [us, *map(pkgutil.resolve_name, names)]
    for module in filter(inspect.ismodule, listed):
        assert [name for name in module.__all__ if getattr(module, name) not in listed] == []


def modules_with_examples():
    for path in sorted(ROOT.glob("unisample/**/*.py")):
        if ">>> " in path.read_text("utf-8"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            needs = {"torch", "paddle", "jittor"} & set(parts) if "backends" in parts else ()
            yield pytest.param(name, marks=pytest.mark.needs(*needs))


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstring_examples(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    results = doctest.testmod(importlib.import_module(name), extraglobs={"us": us, "np": np})
    assert results.attempted
    assert not results.failed
