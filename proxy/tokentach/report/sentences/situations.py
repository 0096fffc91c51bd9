"""For each situation: what was found, the action that the headline ends with, and what to try."""

from typing import Final, NamedTuple


class Situation(NamedTuple):
    finding: str
    action: str
    advice: tuple[str, ...]


_MOVE_WORK: Final = "Move work that can wait out of the heaviest {window}s."
_STATUS: Final = "Check the slow {window}s against the provider's status history, and send them this report."
_AT_A_QUIET_TIME: Final = (
    "Send the busy load at a quiet time. If it is slow then too, add replicas or quota. If not, your "
    "peak only coincides with the provider's: ask about a priority tier."
)
_ROLL_BACK: Final = "If it is slower and that was not intended, roll it back."

_FOR_OUR_TRAFFIC: Final = (
    "On your own server, add replicas or raise its batch limit. With a provider, raise your quota or "
    "reserved throughput.",
    _MOVE_WORK,
    "Shorter prompts and replies lighten the load as much as fewer requests do.",
)
_FOR_THE_CACHE: Final = (
    "On your own server, give the prefix cache more memory, and route each conversation to one "
    "replica. With a provider, send a cache key or ask for a longer cache lifetime.",
    "Run tokentach tasks LOG to see whether your own prompts broke the cache.",
)

SITUATIONS: Final = {
    "your_traffic": Situation(
        "Your own traffic fills the server or its quota",
        "add capacity, or move work off the peak",
        _FOR_OUR_TRAFFIC,
    ),
    "bunches": Situation(
        "Your own traffic fills the server or its quota in bursts: after a bunch of requests, the next ones "
        "{bunched}",
        "add capacity, or spread the requests out",
        _FOR_OUR_TRAFFIC,
    ),
    "growth": Situation(
        "Your own traffic fills the server while it grows fast, until capacity catches up",
        "scale ahead of the growth",
        (
            "Scale up on a schedule before the ramp, keep more replicas warm, or shorten their start-up.",
            "With a provider, ask about its limit on how fast traffic may grow, or ramp up more slowly.",
        ),
    ),
    "other_traffic": Situation(
        "{worse} at your peak, because of traffic that is not in this log: other people's, or your own pods'",
        "once the log has all your pods, buy priority or use another region",
        (
            "The others may be your own pods. First check that the log has every row of every pod and "
            "application that uses this server or key.",
            "If it does, ask the provider about a priority tier or reserved throughput, or fall back to "
            "another region or provider at the peak. Sending less will not make the rest faster.",
            "Work that can wait will itself run faster outside the busy {window}s.",
        ),
    ),
    "unknown": Situation(
        "{worse} when more of them arrive, and the cause is unknown",
        "find out whose load it is before you buy capacity",
        (_AT_A_QUIET_TIME, _MOVE_WORK),
    ),
    "heavier_requests": Situation(
        "The slow {window}s carry heavier requests, and the server is no slower",
        "trim or cache them",
        (
            "Trim prompts and retrieved context, put what never changes first so that it is cached, and cap "
            "output length and reasoning effort.",
            "Give the heavy requests a label of their own, and see the rest with --by label:NAME.",
        ),
    ),
    "reasoning": Situation(
        "The model reasons for longer in the slow {window}s, and the server is no slower",
        "cap the reasoning effort",
        (
            "Lower the reasoning effort or its token budget where the task allows.",
            "Give the heavy requests a label of their own, and see the rest with --by label:NAME.",
        ),
    ),
    "cache": Situation(
        "Cache hits fell in the slow {window}s, so more of each prompt had to be read again",
        "find out why the cache misses then",
        _FOR_THE_CACHE,
    ),
    "cache_and_load": Situation(
        "Cache hits fell at your peak, which explains more of the slowdown than load does",
        "find out why the cache misses then, before you buy capacity",
        _FOR_THE_CACHE,
    ),
    "stalls": Situation(
        "Streams stall at your peak, and the cause is unknown",
        "find out where they freeze before you buy capacity",
        (
            "Look up the stalled requests' ids in the logs of the server and of any gateway before it. A "
            "server that is short of KV cache pauses streams that it has begun.",
            _AT_A_QUIET_TIME,
        ),
    ),
    "not_your_load": Situation(
        "Some {window}s were clearly worse, and your load does not explain them",
        "take it up with whoever runs the server",
        (
            _STATUS,
            "Look for what this log cannot see: other users of the same key or server, a slow replica "
            "(a route's backend_header names them), and the network.",
            "Try another region or provider as a fallback. Sending less is unlikely to help.",
        ),
    ),
    "unexplained": Situation(
        "Some {window}s were clearly worse, and the cause is unknown, since your load may or may not be it",
        "collect a longer log",
        (_AT_A_QUIET_TIME, _STATUS),
    ),
    "part": Situation(
        "The {part} was worse than the others at the same time",
        "look at it, or take it out of rotation",
        ("Check its hardware, settings and share of the traffic against the others'.",),
    ),
    "rollout": Situation(
        "{changed} when {rollout} took over at {step}",
        "check that change with tokentach compare",
        (_ROLL_BACK,),
    ),
    "step": Situation(
        "{changed} in one step at {step}, and your load does not explain it",
        "find out what changed then",
        (
            "Look for a deploy or a change of settings at that time, on your side or the provider's.",
            _ROLL_BACK,
        ),
    ),
    "steady": Situation(
        "No {window} is clearly over {gap:g}% slower than the others",
        "there is no peak to fix",
        ("No slowdown to fix at this load. Run the report again as traffic grows.",),
    ),
    "drift": Situation(
        "Speed drifts from {window} to {window} with no clear tie to your load, and the cause is unknown",
        "no peak or incident stands out to fix",
        ("Hosted providers drift like this. A longer log would show whether any of it follows your load.",),
    ),
    "poor": Situation(
        "No {window} clearly stands out, but requests are not served well",
        "check the errors, the timeouts and the objective",
        (
            "Check the errors, the callers' timeouts, the quota, and whether the objective suits the model.",
            "A server that is full all day looks like this too. Send less for an hour to find out.",
        ),
    ),
    "lagging": Situation(
        "The proxy itself ran too late to measure the peak",
        "give it more CPU, and report again",
        ("Raise the proxy's CPU request, or remove its CPU limit. Its delay reaches your callers too.",),
    ),
    "not_enough_data": Situation(
        "Busy {window}s are slower, but the log cannot tell load from request size",
        "collect a longer log",
        ("Send requests of the same size at both light and heavy load, or collect more {window}s.",),
    ),
}
