"""Makes a call's fingerprint from that call alone: first its request's half, and then its reply's."""

from contextlib import suppress
from hashlib import sha256
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import Raw

from tokentach.record import GENERATION_OPERATIONS, Fingerprint, Record
from tokentach.wire.decoding import DECODE_ERRORS, Unreadable
from tokentach.wire.facts import Facts
from tokentach.wire.hashes import call_without_id, id_hash, issued_hash, keyed_hash, squeezed
from tokentach.wire.prompt import Function, Message, Prompt, read_prompt
from tokentach.wire.sessions import Caller, session_in
from tokentach.wire.steps import Steps

_EARLIER_HISTORIES: Final = 3
_ECHOED_TURNS: Final = 2  # a client may add a turn of its own after the model's
_MAX_ECHOED_PARTS: Final = 256
_MAX_STOPS: Final = 16
_MESSAGES_AT_ONCE: Final = 32  # small buffers are used again, where a large one is mapped anew
_HASHED_AT_ONCE: Final = 512 * 1024

_SYSTEM_ROLES: Final = ("system", "developer")
_MODEL_ROLES: Final = ("assistant", "model")
_RESULT_ITEMS: Final = ("_output", "_response", "_result")
_MODEL_ITEMS: Final = ("_call", "_request", "reasoning", "item_reference", "mcp_list_tools")
_UNFINISHED: Final = frozenset(
    {"tool_calls", "function_call", "tool_use", "TOOL_CALL", "requires_action", "pause_turn"}
)
_CONTINUED_BY_ID: Final = ("openai-responses", "anthropic", "gemini-interactions")
# Claude Code starts its system prompt with a line that changes on each call, and that Anthropic removes.
_BILLING_LINE: Final = "x-anthropic-billing-header:"

_encode: Final = msgspec.json.Encoder().encode


class Sent(NamedTuple):
    """What a request's body gives."""

    fingerprint: Fingerprint | None = None
    session_id: str | None = None


def fingerprint_request(body: bytes, model_in_path: str | None = None) -> Steps[Sent]:
    """`body` is not compressed."""
    try:
        prompt = yield from read_prompt(body)
        fingerprint = yield from _of_prompt(prompt, model_in_path)
        return Sent(fingerprint, session_in(prompt))
    except (Unreadable, RecursionError):
        return Sent()


def identify(record: Record, sent: Sent, caller: Caller, facts: Facts, answer_digest: bytes | None) -> None:
    """`answer_digest` is the SHA-256 of the squeezed answer, tool calls included, if all of it was read."""
    record.session_id = sent.session_id or caller.session_id  # the body wins, as it does at OpenRouter
    record.cache_miss_reason, record.cache_missed_tokens = facts.cache_miss_reason, facts.cache_missed_tokens
    if sent.fingerprint is None or record.operation not in GENERATION_OPERATIONS:
        return
    made = record.fingerprint = sent.fingerprint
    if record.session_id:
        named = [record.session_id, caller.agent_id]
        made.request = _hash([made.request, named])
        # A session's side calls and sub-agents share its id, but not its tools and system prompt.
        made.agent = made.agent or _hash([named, made.tools, made.system, made.preamble])
        made.one_conversation = caller.names_conversation
    made.first_attempt = caller.counts_attempts and not (record.retry or made.previous or made.returned)
    if record.outcome != "ok":
        return
    if facts.response_id and record.dialect in _CONTINUED_BY_ID:
        made.response = id_hash(facts.response_id)
    made.asks_for_tools = facts.asks_for_tools or facts.finish_reasons.get(0) in _UNFINISHED
    made.issued = issued_hash(facts.issued_id)
    if answer_digest and not (made.issued and facts.asks_for_tools):
        call_id = facts.issued_id if facts.asks_for_tools else None
        made.reply = _reply_hash(answer_digest, call_id, facts.call_without_id)


def _reply_hash(answer_digest: bytes, call_id: str | None, plain_call: str | None) -> str:
    """An id that is not random still tells one conversation's call from another's."""
    if plain_call:
        return keyed_hash(plain_call.encode(errors="replace"))
    return keyed_hash(answer_digest + (call_id or "")[:256].encode(errors="replace"))


def _of_prompt(prompt: Prompt, model_in_path: str | None) -> Steps[Fingerprint | None]:
    messages = prompt.all_messages
    system = [
        part for part in prompt.system_parts if not (isinstance(part, str) and part.startswith(_BILLING_LINE))
    ]
    stored = bool(prompt.previous_id or prompt.conversation_id)
    if not (messages or system or stored):
        return None
    leading = 0
    while not stored and leading < len(messages) and messages[leading].role in _SYSTEM_ROLES:
        leading += 1
    made = Fingerprint(
        key=keyed_hash(b""),
        tools=_hash(prompt.tool_definitions),
        system=_hash(system),
        preamble=_hash([message.content for message in messages[:leading]]),
        previous=id_hash(prompt.previous_id) if prompt.previous_id else "",
        stored=stored,
    )
    messages = messages[leading:]
    yield
    turns = _turns(messages)
    yield from _add_histories(made, messages, [start for start, _ in turns])
    _add_last_turns(made, messages, turns, prompt)

    made.agent = id_hash(prompt.conversation_id) if prompt.conversation_id else ""
    whole = (made.tools, made.system, made.preamble, made.history, made.previous)
    made.request = _hash([prompt.model, model_in_path, whole])
    return made


def _hash(parts: list[Any]) -> str:
    return keyed_hash(sha256(_encode(parts)).digest()) if parts else ""


def _turns(messages: list[Message]) -> list[tuple[int, int]]:
    """Where each run of the model's messages starts and ends."""
    by_model = [
        message.role in _MODEL_ROLES if message.role else (message.type or "").endswith(_MODEL_ITEMS)
        for message in messages
    ]
    changes = zip([False, *by_model], [*by_model, False], strict=True)
    edges = [index for index, (before, after) in enumerate(changes) if before is not after]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _add_histories(made: Fingerprint, messages: list[Message], turn_starts: list[int]) -> Steps[None]:
    """One pass gives the hash of the whole history, and of what earlier calls had of it."""
    cuts = turn_starts[-_EARLIER_HISTORIES:]
    running, done, hashes = sha256(), 0, {}
    for cut in sorted({*turn_starts[:1], *cuts, len(messages)}):
        for start in range(done, cut, _MESSAGES_AT_ONCE):
            batch = messages[start : min(start + _MESSAGES_AT_ONCE, cut)]
            # Without its brackets and with a last comma, a list is the sum of its parts wherever it is cut.
            encoded = memoryview(_encode(batch))[1:-1]
            for offset in range(0, len(encoded), _HASHED_AT_ONCE):
                yield
                running.update(encoded[offset : offset + _HASHED_AT_ONCE])
            running.update(b",")
        hashes[cut], done = keyed_hash(running.digest()), cut
    made.history = hashes[len(messages)]
    made.turns = len(turn_starts)
    made.earlier = tuple(hashes[cut] for cut in reversed(cuts))
    made.opening = hashes[turn_starts[0]] if turn_starts else made.history


def _add_last_turns(
    made: Fingerprint, messages: list[Message], turns: list[tuple[int, int]], prompt: Prompt
) -> None:
    stops = [prompt.stop] if isinstance(prompt.stop, str) else prompt.stop or prompt.stop_sequences or []
    latest = messages[turns[-1][1] if turns else 0 :][-_MAX_ECHOED_PARTS:]
    # A request that ends in the model's own message continues a turn that the provider paused.
    made.has_results = any(map(_is_result, latest)) or (made.turns > 0 and not latest)
    echoes = [_Echo(messages[start:end]) for start, end in reversed(turns[-_ECHOED_TURNS:])]
    if echoes and not echoes[0].call_id:  # the call may be only a reference to an item that is stored
        echoes[0].call_id = next((item.call_id for item in reversed(latest) if item.call_id), None)
    returned = tuple(issued_hash(echo.issued_id) for echo in echoes)
    echoed = tuple(
        "" if random_id and echo.asks_for_tools else echo.hash(stops[:_MAX_STOPS])
        for echo, random_id in zip(echoes, returned, strict=True)
    )
    made.echoed = echoed if any(echoed) else ()
    made.returned = returned if any(returned) else ()


def _is_result(message: Message) -> bool:
    if message.role in ("tool", "function") or (message.type or "").endswith(_RESULT_ITEMS):
        return True
    return any(
        block.tool_use_id or block.tool_result or block.function_response or block.function_response_too
        for block in message.blocks[:_MAX_ECHOED_PARTS]
    )


class _Echo:
    """A turn of a request, read as the dialects read the reply that it repeats."""

    def __init__(self, turn: list[Message]) -> None:
        self.call_id: str | None = None
        self._signature: str | None = None
        self._item_id: str | None = None
        self._plain_call: str | None = None
        self._texts: list[str] = []
        self._calls: list[Function] = []
        parts_left = _MAX_ECHOED_PARTS
        for message in turn:
            if parts_left > 0:
                self._add(message)
            parts_left -= 1 + len(message.blocks) + len(message.tool_calls or ())

    @property
    def issued_id(self) -> str | None:
        return self._signature or self.call_id or self._item_id

    @property
    def asks_for_tools(self) -> bool:
        return bool(self.call_id or self._plain_call)

    def hash(self, stops: list[str]) -> str:
        """Some clients add to a reply from the stop sequence at which the model was cut off."""
        text = "".join(self._texts)
        for stop in filter(None, stops):
            text = text.partition(stop)[0]
        text += "".join(map(_as_written, self._calls))
        return _reply_hash(sha256(squeezed(text)).digest(), self.call_id, self._plain_call)

    def _add(self, message: Message) -> None:
        if message.type != "reasoning":
            self._add_blocks(message)
        if message.call_id:
            call = Function(message.name, message.arguments, input=message.input)
            self._add_call(message.call_id, call)
        elif message.type in ("message", "item_reference"):
            self._item_id = message.id
        for each in (message.tool_calls or [])[-_MAX_ECHOED_PARTS:]:
            self._add_call(each.id, each.function or each.custom or Function())
        if message.function_call:
            self._add_call(None, message.function_call)

    def _add_blocks(self, message: Message) -> None:
        for block in message.blocks[-_MAX_ECHOED_PARTS:]:
            self._signature = block.signature or block.signature_too or self._signature
            if block.text and not block.thought:
                self._texts.append(block.text)
            elif block.type == "tool_use":
                self._add_call(block.id, Function(block.name, input=block.input))
            elif block.tool_use:
                self._add_call(block.tool_use.tool_use_id, block.tool_use)
            elif call := block.function_call or block.function_call_too:
                self._plain_call = call_without_id(call.name, call.args)

    def _add_call(self, call_id: str | None, call: Function) -> None:
        if bytes(memoryview(call.arguments)[:1]) == b"{":  # Ollama's, where others' arguments are a string
            self._plain_call = call_without_id(call.name, call.arguments)
        else:
            self.call_id = call_id
            self._calls.append(call)


def _as_written(call: Function) -> str:
    arguments: Raw = call.arguments or call.input
    with suppress(*DECODE_ERRORS):
        return (call.name or "") + msgspec.json.decode(arguments, type=str)
    return (call.name or "") + str(arguments, "utf-8", "replace")
