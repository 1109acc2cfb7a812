"""The README's commands, as a newcomer types them into a clone of what is committed."""

import importlib.metadata
import os
import subprocess

import pytest

from tests.test_docs import ROOT, blocks

FIRST, SECOND = [block.code for block in blocks(ROOT / "README.md") if block.language == "sh"]
# This test is itself a part of the second command, so that gets one quick file to run.
A_FEW_TESTS = f"{SECOND.strip()} -e numpy2 -- tests/test_world.py"


def shell(command, folder):
    outside_tox = {name: value for name, value in os.environ.items() if name[:4] != "TOX_"}
    done = subprocess.run(
        ["bash", "-ec", command], cwd=folder, env=outside_tox, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.needs("package")
def test_both_commands_work_in_either_order_and_twice_and_leave_the_tree_clean(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path], check=True)
    for command in (A_FEW_TESTS, A_FEW_TESTS, FIRST, FIRST, A_FEW_TESTS):
        assert ("Same batches: True" if command == FIRST else " passed") in shell(command, tmp_path)
        assert shell("git status --porcelain", tmp_path) == ""


@pytest.mark.needs("package")
def test_the_first_command_works_in_a_fresh_clone(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path], check=True)
    assert "Same batches: True" in shell(FIRST, tmp_path)


@pytest.mark.needs("torch")
def test_the_extra_leaves_the_installed_torch_alone():
    import torch
    from packaging.requirements import Requirement

    wanted = map(Requirement, importlib.metadata.requires("unisample"))
    (versions,) = {each.specifier for each in wanted if each.name == "torch"}  # in every extra
    assert versions.contains(torch.__version__, prereleases=True)
    assert torch.__version__.startswith(os.environ.get("TORCH_UNDER_TEST", ""))
