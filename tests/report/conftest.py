import json
import os

import pytest
from click.testing import CliRunner

from tokentach.cli import main

# Test workers already fill the cores, and the matrices are small.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def run():
    """Runs `tokentach report`. A traceback fails the test."""

    def run(*arguments, stdin=None):
        return CliRunner().invoke(main, ["report", *map(str, arguments)], input=stdin, catch_exceptions=False)

    return run


@pytest.fixture
def report(run):
    """The JSON report on some records, which are given as dictionaries or as the bytes of a log."""

    def report(log, *arguments):
        if not isinstance(log, bytes):
            log = "".join(json.dumps(record) + "\n" for record in log)
        result = run("-", "--format", "json", *arguments, stdin=log)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return report


@pytest.fixture
def group(report):
    """The one group of such a report."""

    def group(log, *arguments):
        [only] = report(log, *arguments)["groups"]
        return only

    return group
