"""Manifests come out as they went in, apart from the sidecar."""

import difflib
import json
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.pods import IMAGE, MANIFESTS, container, injected, pod, pod_of, refusal
from tests.support.process import TOKENTACH
from tokentach.kubernetes.discovery import KINDS
from tokentach.kubernetes.yaml_edit import edit_documents

APP = (MANIFESTS / "app.yaml").read_text(encoding="utf-8")
EVERY_KIND = (MANIFESTS / "kinds.yaml").read_text()
DOCUMENTS = [*yaml.safe_load_all(APP)]
FLAGS = "--provider", "anthropic", "--config-map", "routes"
SPELLINGS = {
    "as written": APP,
    "every kind": EVERY_KIND,
    "CRLF": APP.replace("\n", "\r\n"),
    "no last newline": APP.partition("\n\n      # Nothing")[0]
    .partition("            - name: GREET")[0]
    .strip(),
    "tabs before comments": APP.replace(" # our", "\t# our"),
    "empty documents": f"---\n# Source: empty.yaml\n---\n{APP}...\n---\n",
    "sorted, as kubectl writes": yaml.safe_dump_all(DOCUMENTS),
    "four spaces": yaml.safe_dump_all(DOCUMENTS, indent=4),
    "flow": yaml.safe_dump_all(DOCUMENTS, default_flow_style=True, explicit_start=True),
    "JSON": json.dumps({"apiVersion": "v1", "kind": "List", "items": DOCUMENTS}, indent=4) + "\n",
    "JSON with tabs": json.dumps(DOCUMENTS[1], indent="\t", ensure_ascii=False),
    "JSON lines": "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in DOCUMENTS),
    "JSON documents": "\n---\n".join(json.dumps(each, ensure_ascii=False) for each in DOCUMENTS),
    "empty fields": yaml.safe_dump(
        pod(container() | {"env": []}, metadata={"annotations": {}, "labels": None}, initContainers=[])
    ).replace("env: []", "env: [] # none yet"),
    "odd scalars": APP + "---\nkind: Other\nenum: [=, 2026-13-45, 0644, .nan, on]\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_second_run_changes_nothing_and_remove_restores_every_byte(text):
    once = injected(text, *FLAGS)
    assert "http://127.0.0.1:8642/anthropic" in once
    assert ("\n" in once.replace("\r\n", "")) == ("\n" in text.replace("\r\n", ""))
    assert injected(once, *FLAGS) == once
    assert injected(once, "--remove") == text
    assert injected(text, "--remove") == text


def test_only_the_base_urls_line_is_rewritten():
    difference = [*difflib.ndiff(APP.splitlines(), injected(APP).splitlines())]
    [removed] = (line for line in difference if line.startswith("- "))
    assert "+" + removed[1:].replace("vllm.ml.svc:8000", "127.0.0.1:8642/vllm-ml-8000") in difference


def test_every_kind_gets_the_sidecar():
    workloads = [
        item for each in yaml.safe_load_all(injected(EVERY_KIND)) for item in each.get("items", [each])
    ]
    assert sorted(each["kind"] for each in workloads) == sorted(KINDS)
    assert {pod_of(each)["spec"]["initContainers"][0]["image"] for each in workloads} == {IMAGE}


def test_json_stays_json_and_typed_lists_work():
    items = [{key: value for key, value in DOCUMENTS[1].items() if key not in ("kind", "apiVersion")}]
    result = json.loads(
        injected(json.dumps({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": items}))
    )
    assert pod_of(result["items"][0])["spec"]["initContainers"][0]["image"] == IMAGE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(encoding):
    assert injected(APP.encode(encoding)) == injected(APP)


SHARED = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  labels: &labels {app: chat}
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels # the same
    spec:
      containers:
      - &app
        name: app
        env: &env
        - {name: OPENAI_BASE_URL, value: &url "http://vllm/v1"}
        - {name: SHOWN_TO_USERS, value: *url}
      - {name: aliased, env: *env}
      - <<: *app
        name: merged
"""


@pytest.mark.parametrize("chosen", [["app"], ["aliased"], ["merged"], ["app", "aliased", "merged"]])
def test_a_change_does_not_leak_through_anchors(chosen):
    flags = [f"--container={name}" for name in chosen]
    text = injected(SHARED, *flags)
    result = yaml.safe_load(text)
    assert result["spec"]["selector"]["matchLabels"] == result["metadata"]["labels"] == {"app": "chat"}
    for each in pod_of(result)["spec"]["containers"]:
        url = "http://127.0.0.1:8642/vllm/v1" if each["name"] in chosen else "http://vllm/v1"
        assert [entry["value"] for entry in each["env"]] == [url, "http://vllm/v1"]
    assert "# the same" in text
    assert injected(text, *flags) == text
    assert yaml.safe_load(injected(text, "--remove")) == yaml.safe_load(SHARED)


@pytest.mark.parametrize("value", ["12:30", "1:30.5"])
def test_a_time_of_day_is_text_as_it_is_to_kubernetes(value):
    text = SHARED.replace("value: *url", f"value: {value}")
    spelled_out = pod_of(yaml.safe_load(injected(text, "--container=aliased")))["spec"]["containers"][1]
    assert spelled_out["env"][1]["value"] == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            APP.replace("  name: chat", "  name: chat: 1"),
            "line 12, column 13: not valid YAML: mapping values",
        ),
        (APP.replace("  name: chat", "\tname: chat"), "Indent with spaces"),
        (APP.replace("name: app", 'name: "app'), "line 40"),
        (APP.replace("name: app", "name: {{ .Values.name }}"), "helm template"),
        (APP.replace("*restricted", "*missing"), "line 35, column 28: not valid YAML: found undefined alias"),
        (APP.replace("odd", "\x1b"), "line 6: not valid YAML: remove the control character U+001B"),
        (APP.encode("cp1252", "ignore"), "line 43: this is not UTF-8"),
        ('{"kind": "Pod",\n "spec": {"a": "b" "c"}}', "line 2, column 20: not valid JSON"),
        (APP.replace("  template:", "  templates:"), "Deployment/chat has no `spec.template`"),
        (APP.replace("- name: app", "- nome: app"), "at spec.template.spec.containers[0]: Object missing"),
        (
            APP.replace('"http://vllm.ml.svc:8000/v1"', "8000"),
            "env[0].value: Expected `str | null`, got `int`",
        ),
        (APP + "---\n&a {apiVersion: v1, kind: Pod, spec: *a}", "refers to a value that holds it"),
        (APP.replace("apps/v1", "other.example.com/v1"), "only `Service` (v1), `Deployment` (other."),
        (APP.replace("apiVersion: v1", "apiVersion:\xa0v1"), "non-breaking space"),
        (f"```yaml\n{APP}```", "Markdown fence"),
        ('// chat\n{\n"kind": "Pod"}', "JSON has none"),
        (f"{APP}\ufeff---\n{APP}", "byte-order mark"),
        ("", "holds no workload"),
        ("just words", "holds no workload"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_gets_its_place_and_cause_and_no_output(text, expected):
    assert expected in refusal(text)


def test_the_command_needs_an_image_and_a_file_that_exists(tmp_path):
    def run(*arguments):
        return subprocess.run([*TOKENTACH, "inject", *arguments], capture_output=True, encoding="utf-8")

    assert run(MANIFESTS / "app.yaml", "--image", IMAGE).stdout == injected(APP)
    assert "--image is required" in run(MANIFESTS / "app.yaml").stderr
    assert "No such file" in run(tmp_path / "absent.yaml", "--image", IMAGE).stderr


KEYS = st.sampled_from(["a", "b", "name", "x/y"])
SCALARS = st.sampled_from([None, True, 7, "", "on", "7", "a: b", "it's", "# c", "two\nlines\n", "é🙂", "w"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)
MAPPINGS = st.dictionaries(KEYS, VALUES, min_size=1)


@given(old=MAPPINGS, new=MAPPINGS, flow=st.sampled_from([True, False, None]), indent=st.sampled_from([2, 4]))
def test_any_document_can_be_edited_into_any_other(old, new, flow, indent):
    text = "# kept\n" + yaml.safe_dump(json.loads(json.dumps(old)), default_flow_style=flow, indent=indent)
    edited = edit_documents(text, [new])
    assert yaml.safe_load(edited) == new
    assert "# kept\n" in edited
