"""`tokentach export`: `period` chooses the requests, `calls` finds their prefixes, and `mooncake` writes."""
