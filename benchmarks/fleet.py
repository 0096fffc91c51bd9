"""A fleet's report from ClickHouse and from files: the same results, and what they take at full size.

It fails if the reports differ below --max-records, if a verdict differs above it, if the week from the typed
table takes over 60 s, or if the client needs over 1 GiB. The engine is chDB. The largest file is about 17 GB.

python -m benchmarks.fleet [--week 30000000] [--file 10000000]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.report import measure
from tests.support.clickhouse import running_clickhouse
from tests.support.simulated_logs import START

MOST_SECONDS = 60
MOST_MIB = 1_024
SMALL = 200_000
PLANTED = {
    "own": "capacity (your_traffic)",
    "incident": "not_your_load",
    "heavier": "heavier_requests",
    "healthy": "steady",
}


def _uniform(*keys):
    return f"((cityHash64({', '.join(keys)}) + 0.5) / pow(2, 64))"


def _normal(*keys):
    return f"(sqrt(-2 * log({_uniform(*keys, '1')})) * cos(2 * pi() * {_uniform(*keys, '2')}))"


def traffic(route, records, days):
    """A query for one route's records. Our own server slows with the arrivals of the last few seconds."""
    seconds, key = days * 86_400, f"'{route}'"
    mean = records / seconds
    slowdown = {
        "own": f"1 + 1.5 * pow(recent / {1.7 * mean * 8}, 2)",
        "incident": "if(intDiv(second, 3600) % 48 IN (6, 7, 8), 2.5, 1)",
    }.get(route, "1")
    size = "(1 + 4 * busyness)" if route == "heavier" else "1"

    def noise(name, spread):
        return f"exp({spread} * {_normal(key, 'second', 'n', repr(name))})"

    return f"""
    WITH
        (1 - cos(2 * pi() * (second / 86400 - 1 / 8))) / 2 AS busyness,
        ({slowdown}) * exp(0.03 * {_normal(key, "intDiv(second, 3600)")}) AS slow,
        hex(sipHash128({key}, second, n)) AS id
    SELECT
        1 AS v, fromUnixTimestamp64Milli(toInt64(({START} + second + {_uniform("id")}) * 1000), 'UTC')
            AS time,
        concat('app-', toString(cityHash64(id) % 20)) AS instance, 'chat' AS workload, {key} AS route,
        {key} AS upstream, map('team', 'a') AS labels, 'chat' AS operation, 'openai-chat' AS dialect,
        'm' AS request_model, true AS stream, false AS retry, 200 AS status, 'ok' AS outcome,
        false AS unanswered, ['stop'] AS finish_reasons,
        toInt64(1500 * {size} * {noise("prompt", 0.8)}) AS input_tokens,
        toInt64(200 * {noise("output", 0.6)}) + 5 AS output_tokens, 4 * output_tokens AS answer_chars,
        round((0.25 + input_tokens / 6000) * slow * {noise("ttft", 0.3)}, 6) AS ttft_s,
        ttft_s AS first_byte_s, ttft_s AS first_chunk_s, ttft_s AS first_output_s, ttft_s AS first_answer_s,
        round(70 / slow * {noise("tps", 0.15)}, 6) AS output_tps,
        round(ttft_s + output_tokens / output_tps, 6) AS duration_s, 0.1 AS longest_stall_s,
        ttft_s AS longest_stall_at_s, 0.002 AS lag_s, round(output_tokens / duration_s, 6) AS e2e_tps,
        4 * output_tps AS chars_per_s, output_tokens AS chunks, ttft_s < 3 AS objective_met,
        round((input_tokens * 0.15 + output_tokens * 0.6) / 1e6, 9) AS cost,
        id AS request_id, id AS response_id, id AS trace_id
    FROM (
        SELECT second, count,
            sum(count) OVER (ORDER BY second ROWS BETWEEN 8 PRECEDING AND 1 PRECEDING) AS recent
        FROM (
            -- A sum of many rare chances is close to a Poisson count.
            SELECT number AS second, arrayCount(
                chance -> {_uniform(key, "number", "chance")}
                    < {mean} * (1 - 0.7 * cos(2 * pi() * (number / 86400 - 1 / 8))) / {int(mean * 20) + 10},
                range({int(mean * 20) + 10})
            ) AS count
            FROM numbers({seconds})
        )
    ) ARRAY JOIN range(count) AS n
    """


def fill(server, database, records, days):
    server.create_otel_logs(database)
    server.create_typed_table(database)
    for route in PLANTED:
        query = traffic(route, records / len(PLANTED), days)
        names = ", ".join(row.split("\t")[0] for row in server.sql(f"DESCRIBE ({query})").splitlines())
        server.sql(f"INSERT INTO {database}.tokentach_requests ({names}) {query}")


def export(server, database, path, most):
    """As the proxy writes its log."""
    server.sql(
        f"INSERT INTO FUNCTION file('{path}', JSONEachRow) SELECT * FROM {database}.tokentach_requests "
        f"ORDER BY time LIMIT {most} SETTINGS date_time_output_format = 'iso'"
    )
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--week", type=int, default=30_000_000, help="records in the typed table")
    parser.add_argument("--file", type=int, default=10_000_000, help="how many of them go into the file")
    arguments, faults = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name, running_clickhouse(folder := Path(name)) as server:

        def report(label, *source, most_seconds=float("inf")):
            before = server.cpu_seconds()
            seconds, cpu, mib = measure(*source, "-o", folder / "report.json")
            costs = f"{seconds:.1f} | {server.cpu_seconds() - before:.1f} | {cpu:.1f} | {mib:.0f}"
            result = json.loads((folder / "report.json").read_text())
            found = result.pop("input")
            kept = f"{found['sample']['kept']:,}" if found["sample"] else "all"
            print(
                f"| {label} | {found['records']:,} | {kept} | {costs} |",
                flush=True,
            )
            said = {
                each["route"]: each["verdict"] + (f" ({each['caused_by']})" if each["caused_by"] else "")
                for each in result["groups"]
            }
            if said != PLANTED:
                faults.append(f"{label}: the verdicts are {said}.")
            if seconds > most_seconds or mib > MOST_MIB:
                faults.append(f"{label}: over the target for time or memory.")
            return result

        print("| Source | Records | Kept | Seconds | Engine's CPU s | Client's CPU s | Client's peak MiB |")
        print("|---|---|---|---|---|---|---|")
        fill(server, "small", SMALL, days=2)
        small = export(server, "small", folder / "small.jsonl", 2 * SMALL)
        server.sql("DROP VIEW small.tokentach_requests_from_logs")
        server.sql(
            "INSERT INTO small.otel_logs (Timestamp, Body) SELECT parseDateTime64BestEffort("
            "JSONExtractString(line, 'time')) + JSONExtractFloat(line, 'duration_s'), line "
            f"FROM file('{small}', LineAsString)"
        )
        sources = {
            "File": [small],
            "otel_logs": ["--clickhouse", f"{server.url}/small/otel_logs"],
            "Typed table": ["--clickhouse", f"{server.url}/small"],
        }
        whole = [report(label, *source) for label, source in sources.items()]
        if not whole[0] == whole[1] == whole[2]:
            faults.append("Below the limit, the reports differ.")
        for label, source in sources.items():
            report(f"{label}, sampled", *source, "--max-records", SMALL // 5)

        fill(server, "week", arguments.week, days=7)
        # A real table gets its week bit by bit, and is not still merging all of it.
        server.sql("SYSTEM STOP MERGES")
        report("Typed table, a week", "--clickhouse", f"{server.url}/week", most_seconds=MOST_SECONDS)
        report("File", export(server, "week", folder / "week.jsonl", arguments.file))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
