"""Records as log stores export them."""

import gzip
import json

import pytest

from tests.support.simulated_logs import hour_of

FIELDS = {"labels": {"team": "a"}, "status": 200, "stream": True, "finish_reasons": ["stop"], "cost": None}
RECORDS = hour_of(0, 300, **FIELDS) + hour_of(1, 400, ttft_s=lambda i: 1 + i / 7, **FIELDS)
LINES = [json.dumps(record) for record in RECORDS]
WHEN = "2026-03-02T02:00:00Z"


def any_value(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": key, "value": any_value(each)} for key, each in value.items()]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(each) for each in value]}}
    kind = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}.get(type(value))
    return {kind: str(value) if kind == "intValue" else value} if kind else {}


def otlp(log_records):
    return {"resourceLogs": [{"resource": {}, "scopeLogs": [{"scope": {}, "logRecords": log_records}]}]}


def bodies(values):
    return otlp([{"timeUnixNano": "1772416800000000000", "body": any_value(value)} for value in values])


def google(record):
    """The agent moves `time` out of the payload, and every number becomes a double."""
    payload = {name: float(value) if type(value) is int else value for name, value in record.items()}
    return {
        "insertId": "x",
        "timestamp": payload.pop("time"),
        "jsonPayload": payload,
        "labels": {"k8s-pod/app": "a"},
    }


def pretty(document):
    return json.dumps(document, indent=2)


def each_line(values):
    return "\n".join(value if isinstance(value, str) else json.dumps(value) for value in values)


def events(lines):
    return [{"logStreamName": "s", "timestamp": 1772416800000, "message": line} for line in lines]


EXPORTS = {
    "OTLP, a batch a line": each_line([bodies(LINES[:3]), bodies(LINES[3:])]),
    "OTLP, after and among other signals": each_line(
        [{"resourceMetrics": [{}]}, bodies(LINES[:3]), {"resourceSpans": [{}]}, bodies(LINES[3:])]
    ),
    "OTLP, indented": pretty(bodies(LINES)),
    "OTLP, parsed into the body": each_line([bodies(RECORDS)]),
    "OTLP, parsed into attributes": each_line(
        [otlp([{"attributes": any_value(record)["kvlistValue"]["values"]} for record in RECORDS])]
    ),
    "logcli": each_line(f'{WHEN} {{container="tokentach", note="a \\"}}"}}   {line}' for line in LINES),
    "logcli, no labels": each_line(f"2026-03-02T03:00:00+01:00 {{}} {line}" for line in LINES),
    "logcli, jsonl": each_line({"labels": {"pod": "a"}, "line": line, "timestamp": WHEN} for line in LINES),
    "Loki's API": json.dumps(
        {
            "status": "success",
            "data": {
                "resultType": "streams",
                "result": [{"stream": {}, "values": [["1", line] for line in LINES]}],
            },
        }
    ),
    "CloudWatch events": pretty({"events": events(LINES), "searchedLogStreams": []}),
    "CloudWatch events, as text": each_line(f"EVENTS\t1\t2\ts\t{line}\t1772416800000" for line in LINES),
    "CloudWatch, from Fluent Bit": pretty(
        {"events": events(json.dumps({"time": WHEN, "log": line, "kubernetes": {}}) for line in LINES)}
    ),
    "CloudWatch subscription": "".join(
        json.dumps({"messageType": "DATA_MESSAGE", "logEvents": events(part)})
        for part in (LINES[:9], LINES[9:])
    ),
    "CloudWatch Insights": pretty(
        {
            "results": [
                [{"field": "@timestamp", "value": WHEN}, {"field": "@message", "value": line}]
                for line in LINES
            ]
        }
    ),
    "CloudWatch Insights, from the console": pretty(
        [{"@timestamp": WHEN, "@message": each} for each in RECORDS]
    ),
    "Google's array": pretty([google(record) for record in RECORDS]),
    "Google's array, as text": json.dumps([{"textPayload": line, "timestamp": WHEN} for line in LINES]),
    "Google's sink": each_line(map(google, RECORDS)),
}


@pytest.fixture(scope="module")
def plain():
    return each_line(LINES).encode()


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_reads_as_the_plain_log(report, plain, name):
    assert report(EXPORTS[name].encode()) == report(plain)


def test_a_shipper_may_overwrite_the_stream_field(report):
    overwritten = report([record | {"stream": "stdout"} for record in RECORDS])
    assert overwritten["input"]["records"] == 700
    assert overwritten == report([record | {"stream": None} for record in RECORDS])


def test_an_export_may_be_compressed_and_come_from_powershell(report, plain):
    assert report(gzip.compress(EXPORTS["Google's array"].replace("\n", "\r\n").encode("utf-16"))) == report(
        plain
    )


def test_other_entries_and_damage_are_counted(report):
    text = pretty([{"textPayload": "INFO listening"}, *map(google, RECORDS)])
    found = report(text[:-40].encode())["input"]
    assert (found["records"], found["skipped_lines"]) == (699, 2)
    batches = [
        bodies(LINES[:5]),
        json.dumps(bodies(LINES[5:9]))[:-50],
        {"resourceLogs": 5},
        bodies(LINES[9:]),
    ]
    found = report(each_line(batches).encode())["input"]
    assert (found["records"], found["skipped_lines"]) == (696, 2)
