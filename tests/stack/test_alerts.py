import json
import subprocess

import pytest
import yaml

from dashboards.generate.thresholds import DEFAULTS, SLOW_UNLESS_SET
from tests.support.alert_rules import RULES, rules
from tests.support.cluster import kubernetes_bin
from tests.support.grafana import NAMES, load
from tests.support.planted import at
from tests.support.prometheus import prometheus_bin

WITH_WEBHOOK = {"webhook": {"enabled": True}, "image": "example.com/tokentach:1"}
CHART = RULES.parent / "helm/tokentach"


def promtool(major, *arguments):
    result = subprocess.run(
        [prometheus_bin(major) / "promtool", *arguments], cwd=RULES, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("major", [2, 3])
@pytest.mark.parametrize(
    "arguments", ["check rules --lint-fatal alerts.yaml alerts-native.yaml", "test rules alerts.test.yaml"]
)
def test_promtool_accepts_the_rules(major, arguments):
    promtool(major, *arguments.split())


def rendered(template, values):
    command = [
        kubernetes_bin() / "helm",
        "template",
        CHART,
        "--values=-",
        f"--show-only=templates/monitoring/{template}",
    ]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


@pytest.mark.parametrize("native", [False, True])
def test_one_value_chooses_the_set_of_rules_and_dashboards(native):
    [rule] = rendered("prometheusrule.yaml", {"nativeHistograms": native, **WITH_WEBHOOK})
    assert rule["spec"]["groups"][0]["rules"] == rules("alerts-native.yaml" if native else "alerts.yaml")
    maps = rendered("dashboards.yaml", {"nativeHistograms": native})
    installed = [json.loads(text) for each in maps for text in each["data"].values()]
    assert installed == [load(f"native/{name}" if native else name) for name in NAMES]


def test_without_a_webhook_there_is_no_alert_that_it_is_down():
    [rule] = rendered("prometheusrule.yaml", {"webhook": {"enabled": False}})
    assert rule["spec"]["groups"][0]["rules"] == [r for r in rules() if r["alert"] != "TokentachWebhookDown"]


@pytest.mark.parametrize("only_one_set", [False, True])
def test_reused_values_that_lack_a_threshold_get_its_default(only_one_set):
    """A null removes a key, which leaves the values that `helm upgrade --reuse-values` would have."""
    thresholds = dict.fromkeys(DEFAULTS) | {"errorRatio": DEFAULTS["errorRatio"]} if only_one_set else None
    [rule] = rendered("prometheusrule.yaml", {"prometheusRule": {"thresholds": thresholds}, **WITH_WEBHOOK})
    assert rule["spec"]["groups"][0]["rules"] == rules()


@pytest.mark.parametrize(("thresholds", "fires"), [({}, False), ({"firstTokenSeconds": 5}, True)])
def test_a_limit_that_the_user_set_applies_to_a_model_that_meets_its_objective(stores, thresholds, fires):
    [rule] = rendered("prometheusrule.yaml", {"prometheusRule": {"thresholds": thresholds}})
    [slow] = [
        each for each in rule["spec"]["groups"][0]["rules"] if each["alert"] == "TokentachSlowFirstToken"
    ]
    found = stores["prometheus3"].query(slow["expr"], at(0, 30))
    assert any(labels.get("workload") == "thinking" for labels, _ in found) == fires


def test_the_threshold_of_a_warning_moves_no_critical_alert():
    [rule] = rendered("prometheusrule.yaml", {"prometheusRule": {"thresholds": {"stallRatio": 0.001}}})
    assert [each["alert"] for each in rule["spec"]["groups"][0]["rules"] if each not in rules()] == [
        "TokentachStalls"
    ]


def test_every_threshold_and_the_runbook_are_chart_values(tmp_path):
    names = DEFAULTS | SLOW_UNLESS_SET
    chosen = {name: round(0.701 + number / 100, 3) for number, name in enumerate(names)} | {
        "stallSeconds": 0.25
    }
    url = "https://wiki.example.com/llm?page=a: b"
    [rule] = rendered("prometheusrule.yaml", {"prometheusRule": {"thresholds": chosen, "runbookUrl": url}})
    alerts = rule["spec"]["groups"][0]["rules"]
    expressions = "".join(alert["expr"] for alert in alerts)
    assert all(str(value) in expressions for value in chosen.values())
    assert all(alert["annotations"]["runbook_url"] == f"{url}#{alert['alert'].lower()}" for alert in alerts)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    promtool(3, "check", "rules", "--lint-fatal", tmp_path / "rules.yaml")
