"""What can be checked of the dashboards and alerts without a Prometheus."""

import json
import re
from itertools import combinations
from pathlib import Path

import pytest
import yaml

from dashboards.generate import FOLDER, render, thresholds
from tests.support.alert_rules import rules
from tests.support.grafana import NAMES, collapsed_panels, load, panels

ROOT = Path(__file__).parents[2]
BOTH_SETS = (*NAMES, *(f"native/{name}" for name in NAMES))
each_dashboard = pytest.mark.parametrize("dashboard", [load(name) for name in BOTH_SETS], ids=BOTH_SETS)


def overrides(panel):
    return {
        override["matcher"]["options"]: {
            setting["id"]: setting["value"] for setting in override["properties"]
        }
        for override in panel["fieldConfig"]["overrides"]
    }


def test_the_committed_json_is_what_the_generator_writes():
    rendered = render()
    assert set(rendered) >= set(FOLDER.rglob("*.json"))
    stale = [path.name for path, text in rendered.items() if path.read_text() != text]
    assert not stale, "run `python -m dashboards.generate`"


@pytest.mark.parametrize("name", BOTH_SETS)
def test_a_dashboard_fits_a_config_map_made_by_kubectl_apply(name):
    """kubectl keeps a JSON copy of the object in an annotation, and annotations may hold 256 KiB."""
    assert len(json.dumps((FOLDER / f"{name}.json").read_text())) < 250 * 1024


@each_dashboard
def test_every_panel_has_a_unit_a_sentence_and_words_for_no_data(dashboard):
    for panel in panels(dashboard):
        defaults = panel["fieldConfig"]["defaults"]
        assert re.fullmatch(r"[^.]+(\.\d[^.]+)*\.", panel["description"]), panel["title"]
        assert defaults["noValue"]
        if panel["type"] == "table":
            headings = panel["transformations"][-1]["options"]["renameByName"]
            figures = [heading for name, heading in headings.items() if not name.isidentifier()]
            assert len(figures) >= len(panel["targets"])
            assert all(overrides(panel)[heading]["unit"] for heading in figures)
        else:
            assert defaults["unit"]


@each_dashboard
def test_it_needs_only_core_panels_and_the_chosen_data_source(dashboard):
    assert dashboard["schemaVersion"] <= 38  # Grafana 10.0
    assert {panel["type"] for panel in panels(dashboard)} <= {"stat", "table", "timeseries"}
    users = [user for panel in panels(dashboard) for user in (panel, *panel["targets"])]
    users += [variable for variable in dashboard["templating"]["list"] if variable["type"] == "query"]
    assert {user["datasource"]["uid"] for user in users} == {"${datasource}"}


@each_dashboard
def test_all_in_a_filter_also_matches_series_without_that_label(dashboard):
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    for name in ("namespace", "workload", "provider", "route", "model"):
        assert variables[name]["allValue"] == ".*"
        assert variables[name]["current"]["value"] == ["$__all"]


@each_dashboard
def test_panels_do_not_overlap(dashboard):
    def cells(panel):
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        return {(column, row) for column in range(x, x + width) for row in range(y, y + height)}

    for one, other in combinations(dashboard["panels"] + collapsed_panels(dashboard), 2):
        assert one["id"] != other["id"]
        assert not cells(one) & cells(other), (one["title"], other["title"])


def queries(dashboard):
    variables = [variable["query"] for variable in dashboard["templating"]["list"]]
    return variables + [target["expr"] for panel in panels(dashboard) for target in panel["targets"]]


def test_queries_are_short_and_read_only_our_own_series():
    stored = [promql for name in BOTH_SETS for promql in queries(load(name))]
    stored += [rule["expr"] for name in ("alerts.yaml", "alerts-native.yaml") for rule in rules(name)]
    # VictoriaMetrics takes 16 KiB, which must hold the variables' values too.
    assert max(map(len, stored)) <= 10_000
    assert not any(re.search(r"\bprocess_", promql) for promql in stored)


@each_dashboard
def test_links_keep_the_time_range_and_the_data_source_is_the_default(dashboard):
    [link] = dashboard["links"]
    assert link["keepTime"]
    assert link["includeVars"]
    assert "placement" not in link
    assert dashboard["templating"]["list"][0]["current"]["value"] == "default"


@each_dashboard
def test_a_variable_is_defined_before_it_is_used(dashboard):
    defined = set()
    for variable in dashboard["templating"]["list"]:
        assert set(re.findall(r"\$\{?([a-z]\w+)", variable["query"])) <= defined, variable["name"]
        defined.add(variable["name"])


def test_the_charts_thresholds_default_to_those_of_the_plain_rules():
    values = yaml.safe_load((ROOT / "deploy/helm/tokentach/values.yaml").read_text())
    assert values["prometheusRule"]["thresholds"] == thresholds.DEFAULTS


def test_a_ratio_that_is_no_number_is_put_in_words():
    ratios = [
        look
        for panel in panels(load("busy-vs-quiet"))
        for name, look in overrides(panel).items()
        if name.endswith("\N{MULTIPLICATION SIGN}")
    ]
    assert ratios
    for look in ratios:
        special, by_value = look["mappings"]
        assert special["options"]["match"] == "null+nan"
        assert "Infinity" in by_value["options"]


@each_dashboard
def test_no_table_is_sorted_by_a_column_that_can_be_nan(dashboard):
    steps = [step for panel in panels(dashboard) for step in panel.get("transformations", [])]
    computed = {step["options"]["alias"] for step in steps if step["id"] == "calculateField"}
    assert not computed & {step["options"]["sort"][0]["field"] for step in steps if step["id"] == "sortBy"}


@each_dashboard
def test_a_model_has_one_colour_in_every_chart(dashboard):
    for panel in panels(dashboard):
        if any("{{model}}" in target["legendFormat"] for target in panel["targets"]):
            assert panel["fieldConfig"]["defaults"]["color"]["mode"] == "palette-classic-by-name"


def test_a_row_leads_to_the_detail_of_its_route():
    [table] = [panel for panel in panels(load("busy-vs-quiet")) if panel["type"] == "table"]
    [link] = overrides(table)["Route"]["links"]
    detail = load("busy-detail")
    assert link["url"].startswith(f"/d/{detail['uid']}?var-route=${{__data.fields.Route")
    passed = set(re.findall(r"\$\{(\w+):queryparam}", link["url"]))
    assert {"workload", "busy_hour"} <= passed <= {each["name"] for each in detail["templating"]["list"]}


def test_busy_and_quiet_keep_one_colour_each():
    colours = {"busy": set(), "quiet": set()}
    for panel in panels(load("busy-detail")):
        for name, look in overrides(panel).items():
            if (found := re.search("busy|quiet", name.lower())) and name != "When busy":
                colours[found[0]].add(look["color"]["fixedColor"])
    assert colours == {"busy": {"orange"}, "quiet": {"blue"}}


def test_every_alert_has_a_runbook_entry_and_cases_that_fire_and_stay_quiet():
    [group] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((ROOT / "deploy/prometheus/alerts.test.yaml").read_text())["tests"]
    cases = {
        (case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]
    }
    runbook = (ROOT / "docs/alerts.md").read_text()
    for rule in group["rules"]:
        name = rule["alert"]
        assert {(name, True), (name, False)} <= cases
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
        assert rule["annotations"]["runbook_url"] == rule["annotations"]["runbook"]
        assert f"\n## {name}\n" in runbook
