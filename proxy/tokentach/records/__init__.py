"""Reads request records back, for every command that works on logs.

`sources` and `log_stores` turn files into lines, and `lines` turns a line into a record. `reading` gathers
the records into the columns of `table`, and keeps an `account` of what it left out.
"""
