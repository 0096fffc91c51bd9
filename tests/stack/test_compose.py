"""The Compose stack, as far as it goes without a container engine.

Compose checks the file. Its commands and Prometheus's configuration then run as plain processes.
"""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.grafana import View, panels
from tests.support.otlp import running_collector
from tests.support.process import TOKENTACH, clean_environment, free_port, wait_for
from tests.support.programs import background, from_conda_forge
from tests.support.prometheus import prometheus_bin, running_prometheus

ROOT = Path(__file__).parents[2]
STACK = ROOT / "deploy/compose"
HISTORY_HOURS = 4


@pytest.fixture(scope="module")
def services():
    compose = from_conda_forge("docker-compose", "docker-compose") / "docker-compose"
    command = [compose, "--file", STACK / "compose.yaml", "config", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def mounted(service, target):
    [source] = [volume["source"] for volume in service["volumes"] if volume["target"] == target]
    return Path(source)


def run_once(service, volume):
    """Runs a one-off service's script with `volume` in place of /prometheus."""
    script = service["command"][0].replace("/prometheus", str(volume))
    script = script.replace("-m history", f"-m history --hours {HISTORY_HOURS}")
    script = script.replace("nobody", str(os.getuid()))
    folder = {"/compose": STACK, "/prometheus": volume}[service["working_dir"]]
    path = os.pathsep.join(map(str, (Path(sys.executable).parent, prometheus_bin(3), os.environ["PATH"])))
    subprocess.run([*service["entrypoint"], script], cwd=folder, env=clean_environment(PATH=path), check=True)


@pytest.fixture(scope="module")
def volume(services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    run_once(services["simulate-history"], folder)
    run_once(services["load-history"], folder)
    return folder


@pytest.fixture(scope="module")
def prometheus(services, volume, tmp_path_factory):
    """It holds the history and has scraped the live demo."""
    logs = tmp_path_factory.mktemp("logs")
    admin = f"127.0.0.1:{free_port()}"
    config = yaml.safe_load(mounted(services["prometheus"], "/etc/prometheus/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s"}
    config["rule_files"] = [
        str(mounted(services["prometheus"], f"/etc/prometheus/{name}")) for name in config["rule_files"]
    ]
    [targets] = config["scrape_configs"][0]["static_configs"]
    assert targets["targets"] == ["demo:9642"]
    targets["targets"] = [admin]
    features = [flag for flag in services["prometheus"]["command"] if flag.startswith("--enable-feature")]
    on_loopback = {"0.0.0.0:8642": "127.0.0.1:0", "0.0.0.0:9642": admin}
    demo = [*TOKENTACH, *(on_loopback.get(word, word) for word in services["demo"]["command"])]
    assert not any("0.0.0.0" in word for word in demo)

    with (
        running_collector(logs) as collector,
        running_prometheus(volume, config, flags=features) as server,
        background(
            demo,
            logs / "demo.log",
            env=clean_environment(OTEL_EXPORTER_OTLP_ENDPOINT=collector.http_endpoint),
        ),
    ):
        streams = 'sum(tokentach_output_tokens_per_second_count{workload="live-demo"}) >= 10'
        wait_for(lambda: server.query(streams), 90, "the demo's streams to be scraped")
        server.collector = collector
        yield server


def test_ports_are_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_everything_that_is_mounted_built_or_addressed_exists(services):
    for service in services.values():
        assert all(Path(v["source"]).exists() for v in service.get("volumes", []) if v["type"] == "bind")
        assert ":" in service["image"] if "image" in service else service["build"]["context"] == str(ROOT)
    grafana = services["grafana"]
    sources = yaml.safe_load((STACK / "grafana/datasources.yaml").read_text())["datasources"]
    urls = [source["url"] for source in sources] + [
        services["demo"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"]
    ]
    assert {urlsplit(url).hostname for url in urls} <= services.keys()
    [destination] = sources[0]["jsonData"]["exemplarTraceIdDestinations"]
    assert destination["datasourceUid"] == sources[1]["uid"]
    [provider] = yaml.safe_load((STACK / "grafana/dashboards.yaml").read_text())["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert mounted(grafana, str(home)).exists()


def test_a_second_start_keeps_the_data(services, volume):
    before = sorted(volume.rglob("meta.json"))
    run_once(services["simulate-history"], volume)
    run_once(services["load-history"], volume)
    assert sorted(volume.rglob("meta.json")) == before != []
    assert not (volume / "history.txt").exists()


def test_the_comparison_shows_the_simulated_history_at_once(prometheus):
    view = View(prometheus, "busy-vs-quiet", time.time() - 86_400, time.time())
    assert view.options["provider"].keys() == {"simulated"}
    assert view.options["workload"].keys() == {"simulated-history", "live-demo"}
    assert "each route's own" in view.text("The comparison")
    assert {"sim-small", "sim-large"} <= view.table("Worst first", "model").keys()


def test_the_history_has_a_hang_and_an_agent_whose_cache_breaks(prometheus):
    view = View(prometheus, "overview", time.time() - 6 * 3600, time.time(), workload="simulated-history")
    assert view.table("By $rank_by", "group").keys() == {"chat", "search", "agent"}
    [[(missed, _)]] = view.run(view.panel("Prompt tokens that missed the cache, by cause"))
    assert missed == {"cause": "system"}
    _, [(_, hanging)], _ = view.run(view.panel("In flight, overdue and stalled"))
    assert max(hanging.values()) > 0


@pytest.mark.parametrize("name", ["overview", "proxy-health"])
def test_the_live_demo_fills_the_panels(prometheus, name):
    # The range ends after now, because a chart's last point is rounded down to its step.
    view = View(prometheus, name, time.time() - 900, time.time() + 16, workload="live-demo")
    may_be_empty = {
        "Requests resent",
        "Server queue time, p95",
        "Errors by reason",
        "Webhook replicas up now",
    }
    may_be_empty |= {"Task duration, median and p95", "Where a task's time goes"}
    may_be_empty |= {"Prompt tokens that missed the cache, by cause"}
    empty = set()
    for panel in panels(view.dashboard):
        values = [value for series in view.run(panel) for _, points in series for value in points.values()]
        assert all(map(math.isfinite, values)), panel["title"]
        if not values:
            empty.add(panel["title"])
    assert empty <= may_be_empty


def test_the_native_set_draws_a_scrape_that_prometheus_converts(prometheus, tmp_path):
    [target] = prometheus.api("targets")["activeTargets"]
    job = {
        "job_name": "tokentach",
        "static_configs": [{"targets": [target["labels"]["instance"]]}],
        "convert_classic_histograms_to_nhcb": True,
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    with running_prometheus(tmp_path, config, flags=["--enable-feature=native-histograms"]) as native:
        scraped = "min(count_over_time(tokentach_output_tokens_per_second[1m])) >= 2"
        wait_for(lambda: native.query(scraped), 60, "native histograms to be scraped")
        now = time.time()
        assert not native.query('{__name__=~".+_bucket"}')
        speeds = [
            View(server, name, now - 900, now, workload=workload).tile("Stream speed, median")
            for server, name, workload in (
                (native, "native/overview", None),
                (prometheus, "overview", "live-demo"),
            )
        ]
    assert speeds[0] == pytest.approx(speeds[1], rel=0.3)


def test_exemplars_of_a_chart_lead_to_exported_traces(prometheus):
    view = View(prometheus, "overview", time.time() - 900, time.time())
    panel = view.panel("Time to first token, p95")
    assert panel["targets"][0]["exemplar"]
    view.run(panel)
    found = prometheus.api("query_exemplars", query=view.sent[-2], start=time.time() - 900, end=time.time())
    [link] = yaml.safe_load((STACK / "grafana/datasources.yaml").read_text())["datasources"][0]["jsonData"][
        "exemplarTraceIdDestinations"
    ]
    trace_id = found[0]["exemplars"][0]["labels"][link["name"]]
    wait_for(lambda: trace_id in prometheus.collector.output(), 30, "the exemplar's trace to be exported")
