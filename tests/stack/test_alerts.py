import subprocess
from pathlib import Path

import pytest

from tests.support.prometheus import prometheus_bin

RULES = Path(__file__).parents[2] / "deploy/prometheus"


@pytest.mark.parametrize("major", [2, 3])
@pytest.mark.parametrize("arguments", ["check rules --lint-fatal alerts.yaml", "test rules alerts.test.yaml"])
def test_promtool_accepts_the_rules(major, arguments):
    command = [prometheus_bin(major) / "promtool", *arguments.split()]
    result = subprocess.run(command, cwd=RULES, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
