"""Reads request records back, for every command that works on logs.

    files ─> sources, log_stores ─┐
                                  ├─> lines ─> collector ─> reduction ─> log.Log
    clickhouse/ ──────────────────┘

`lines` turns a line into a record, and `collector` gathers records into the columns of a `table`.
`reduction` drops `duplicates`, and of a very long log keeps only `bins` of the load and a sample
(`sampling`). An `account` says what was left out. Unknown is NaN in arrays and None elsewhere.
"""
