"""How much the proxy takes on, given the limits that the process runs under."""

from dataclasses import dataclass
from typing import Final

from tokentach.config.schema import MIB, Limits

_OWN_DESCRIPTORS: Final = 64  # the ports, the log, DNS lookups, the collector and scrapes
# A request takes two descriptors. The tenth that is left lets us accept a client and tell it 503.
_REQUESTS_PER_DESCRIPTOR: Final = 0.45


@dataclass(frozen=True, slots=True)
class Capacity:
    requests: int
    client_connections: int
    # What all requests together may hold for each purpose
    inspection_bytes: int
    resend_bytes: int
    whole_body_bytes: int
    unfinished_head_bytes: int


def plan_capacity(limits: Limits, descriptors: int | None, memory_bytes: int | None) -> Capacity:
    """None stands for no limit."""
    spare = max((descriptors or 2**31) - _OWN_DESCRIPTORS, 8)
    requests = min(limits.max_in_flight, int(spare * _REQUESTS_PER_DESCRIPTOR))
    memory = memory_bytes or 2**50
    return Capacity(
        requests=requests,
        client_connections=spare - requests,
        inspection_bytes=min(limits.inspect_total_bytes, memory // 3),
        resend_bytes=min(16 * MIB, memory // 32),
        whole_body_bytes=min(256 * MIB, memory // 4),
        unfinished_head_bytes=max(min(16 * MIB, memory // 32), 4 * limits.header_bytes),
    )
