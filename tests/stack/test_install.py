"""Installed as a user would, in a new environment outside the checkout, the demo runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import clean_environment
from tests.support.programs import require

CHECKOUT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def built_wheel(folder):
    """`build` makes the wheel from the source archive, so a file that either leaves out is missed."""
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    [wheel] = folder.glob("*.whl")
    return wheel


def git_url(folder):
    """A repository of the files as they are now, so that a change is tested before it is committed."""
    git = require("git", "installing from a git URL")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    shutil.copytree(CHECKOUT / "proxy", folder / "proxy")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(git, "-C", folder, *author, *step)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared, as the dependencies take longer to install than all else here takes to run."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_runs_once_installed(source, environment, tmp_path):
    (tmp_path / "source").mkdir()
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin" / "python")
    locked = ("--constraint", CHECKOUT / "requirements" / "runtime.txt")
    run(*pip, "uninstall", "--yes", "tokentach")
    run(*pip, "install", "--no-compile", *locked, source(tmp_path / "source"))

    command, log = environment / "bin" / "tokentach", tmp_path / "requests.jsonl"
    outside = {"cwd": tmp_path, "env": clean_environment(PYTHONPATH="")}
    addresses = ("--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
    shown = run(command, "demo", *addresses, "--duration", 8, "--request-log", log, **outside)

    assert "simulated" in shown.lower()
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert any(record["ttft_s"] and record["output_tps"] for record in records)
    # These load the other commands' libraries and the report's template, which a wheel could lack.
    run(command, "--help", **outside)
    assert "<html" in run(command, "report", "--format", "html", log, **outside)
