"""Writes the SQL files here from the record's declaration: python -m deploy.clickhouse.generate"""

from pathlib import Path

from tokentach.records.clickhouse.schema import COLUMNS, IDENTITY, STOCK_TABLE, TYPED_TABLE, from_bodies

RETENTION_DAYS = 90

_ONE_SERVER = """\
-- A typed table of request records, filled from the Collector's otel_logs. Reports from it are much quicker.
-- Run this in the database of otel_logs, once the Collector has made that table, and again after an upgrade:
--
--   clickhouse-client --database otel --queries-file table.sql
"""
_CLUSTER = """\
-- table.sql for a cluster whose servers define the macros {cluster}, {shard} and {replica}, and each have
-- otel_logs. Run it on one server of each shard, since its INSERT copies only that shard's records:
--
--   clickhouse-client --database otel --queries-file cluster.sql
"""


def _statements(table: str, on_cluster: str, engine: str) -> str:
    required, optional = list(COLUMNS)[:2], list(COLUMNS)[2:]
    created = ", ".join(f"{name} {COLUMNS[name]}" for name in required)
    added = ",\n".join(f"    ADD COLUMN IF NOT EXISTS {name} {COLUMNS[name]}" for name in optional)
    records = from_bodies(STOCK_TABLE, optional)
    return f"""--
-- Made by generate.py. To keep records for another period, change the TTL, which is days since the request.

CREATE TABLE IF NOT EXISTS {table}{on_cluster} ({created})
ENGINE = {engine}
PARTITION BY toDate(time)
ORDER BY time
TTL toDateTime(time) + INTERVAL {RETENTION_DAYS} DAY
SETTINGS ttl_only_drop_parts = 1;

-- The other columns are added apart, so that a table from an earlier release gains the new ones.
ALTER TABLE {table}{on_cluster}
{added};

-- The view is made empty and then given its query, so that an upgrade replaces the query with no gap.
CREATE MATERIALIZED VIEW IF NOT EXISTS {TYPED_TABLE}_from_logs{on_cluster} TO {table}
AS SELECT toUInt32(0) AS v FROM {STOCK_TABLE} WHERE false;

ALTER TABLE {TYPED_TABLE}_from_logs{on_cluster} MODIFY QUERY
{records};

-- The view sees only new logs. This copies the records that the table still lacks.
INSERT INTO {table} ({", ".join(COLUMNS)})
SELECT {", ".join(COLUMNS)} FROM (
{records}
)
WHERE {IDENTITY}
    NOT IN (SELECT {IDENTITY} FROM {table})
SETTINGS max_partitions_per_insert_block = 0;
"""


def files() -> dict[str, str]:
    local, on_cluster = f"{TYPED_TABLE}_local", " ON CLUSTER '{cluster}'"
    engine = f"ReplicatedMergeTree('/clickhouse/tables/{{shard}}/{{database}}/{local}', '{{replica}}')"
    over_all_shards = (
        f"\n-- What tokentach reads: all shards as one.\n"
        f"CREATE OR REPLACE TABLE {TYPED_TABLE}{on_cluster} AS {local}\n"
        f"ENGINE = Distributed('{{cluster}}', currentDatabase(), {local});\n"
    )
    return {
        "table.sql": _ONE_SERVER + _statements(TYPED_TABLE, "", "MergeTree"),
        "cluster.sql": _CLUSTER + _statements(local, on_cluster, engine) + over_all_shards,
    }


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
