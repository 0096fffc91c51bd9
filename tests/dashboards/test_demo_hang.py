import json
import re

from tests.support.process import run_tokentach


def test_the_demo_has_two_features_and_a_hang_that_does_not_hold_up_its_exit(tmp_path):
    log = tmp_path / "demo.jsonl"
    ports = ("--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
    result = run_tokentach("demo", *ports, "--duration", 9, "--hang-after", 0.01, "--request-log", log)
    assert result.returncode == 0
    overdue = re.findall(r"^ *\d+ s +#+ +\d+ +(\d+)", result.stdout, re.MULTILINE)
    assert int(overdue[-1]) > 0

    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {record["labels"]["feature"] for record in records} >= {"chat", "search"}
    assert {record["outcome"] for record in records} == {"ok"}
    assert max(record["ttft_s"] for record in records) > 2
