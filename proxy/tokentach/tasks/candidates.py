"""Finds the conversation that a call continues, by the strongest evidence that the call has."""

from collections.abc import Iterator
from typing import Final

from tokentach.record import Fingerprint
from tokentach.tasks.conversation import Answered, Conversation

# A client may act on a reply's last event before the stream closes, and pods' clocks differ a little.
_OVERLAP_S: Final = 0.25
_DISTINCTIVE_CHARS: Final = 80  # a shorter answer, such as "Yes.", may come from any conversation
_MAX_ALIKE: Final = 256  # listed under one key, which bounds the work for a call

_Match = tuple[Conversation, Answered]


class Candidates:
    """Lists each conversation under its latest reply alone, so a second continuation starts a new one."""

    def __init__(self) -> None:
        self._by_key: dict[str, tuple[Conversation, ...]] = {}
        self._by_agent: dict[str, Conversation] = {}

    def update(self, conversation: Conversation, sent: Fingerprint) -> None:
        """`sent` is the fingerprint of the conversation's latest call."""
        keys: tuple[str, ...] = (sent.history, sent.issued) if sent.issued else (sent.history,)
        if sent.response:
            keys += (sent.response,)
        if sent.reply:
            keys += (sent.reply, sent.history + sent.reply)
        self._list(conversation, keys)
        # A call without tools that summarises the history must not hide the agent that goes on afterwards.
        if sent.agent and (sent.tools or not conversation.agent):
            self._forget_agent(conversation)
            conversation.agent = sent.agent
            self._by_agent[sent.agent] = conversation

    def remove(self, conversation: Conversation) -> None:
        self._list(conversation, ())
        if conversation.agent:
            self._forget_agent(conversation)

    def find(self, sent: Fingerprint, session_id: str | None, start: float) -> Conversation | None:
        if sent.previous:
            return self._by_id(sent.previous, sent, start)
        found = self._by_id(sent.returned[0], sent, start) if sent.returned else None
        if not found and sent.earlier and not sent.stored:
            found = self._by_content(sent, session_id, start)
        return found or (self._by_session(sent, start) if sent.agent else None)

    def _by_id(self, key: str, sent: Fingerprint, start: float) -> Conversation | None:
        alike = self._by_key.get(key)
        if not alike:
            return None
        first = alike[0]
        if first is alike[-1] and first.answered and key not in first.answered.fingerprint.returned:
            return first
        # The id only looks random: a test server or a cache gives it again, so the history has to agree.
        matches = self._matches(key, None, start)
        return next((each for each, last in matches if last.fingerprint.history in sent.earlier[:1]), None)

    def _by_content(self, sent: Fingerprint, session_id: str | None, start: float) -> Conversation | None:
        return (
            self._by_history_and_reply(0, sent, session_id, start)
            or self._by_history(sent, session_id, start)
            or self._by_reply(sent, session_id, start)
            # The client may have added a turn of its own after the model's.
            or (self._by_id(sent.returned[1], sent, start) if len(sent.returned) > 1 else None)
            or self._by_history_and_reply(1, sent, session_id, start)
        )

    def _by_history_and_reply(
        self, back: int, sent: Fingerprint, session_id: str | None, start: float
    ) -> Conversation | None:
        """Conversations that match in both are the same so far, so it cannot matter which one goes on."""
        if back >= min(len(sent.earlier), len(sent.echoed)) or not sent.echoed[back]:
            return None
        best = None
        for each, last in self._matches(sent.earlier[back] + sent.echoed[back], session_id, start):
            if not _has_other_id(sent, last):
                if (
                    _has_same_setup(sent, last) and each.end == last.end <= start
                ):  # and no call has failed since
                    return each
                best = best or each
        return best

    def _by_history(self, sent: Fingerprint, session_id: str | None, start: float) -> Conversation | None:
        """The client changed the reply. Many conversations open alike, so an opening needs more to agree."""
        return _only(
            each
            for each, last in self._matches(sent.earlier[0], session_id, start)
            if last.fingerprint.turns or (_has_same_setup(sent, last) and not _has_other_id(sent, last))
        )

    def _by_reply(self, sent: Fingerprint, session_id: str | None, start: float) -> Conversation | None:
        """The client changed the history."""
        matches = self._matches(_turn(sent, 0)[0], session_id, start)
        return _only(each for each, last in matches if _follows(sent, last) and not _has_other_id(sent, last))

    def _by_session(self, sent: Fingerprint, start: float) -> Conversation | None:
        """Nothing of the history is left, as after compaction."""
        found = self._by_agent.get(sent.agent)
        if not (found and found.answered and found.end <= start + _OVERLAP_S):
            return None
        last = found.answered.fingerprint
        if sent.stored or (last.stored and sent.one_conversation):
            return found
        if sent.one_conversation:
            is_another = not sent.turns and sent.opening == last.opening
        else:  # the session may hold many conversations, so a call that could start one does
            could_open = sent.turns <= (last.turns if sent.opening == last.opening else 0)
            is_another = could_open or _has_other_id(sent, found.answered)
        return None if is_another or _has_same_turns(sent, last) else found

    def _matches(self, key: str, session_id: str | None, start: float) -> Iterator[_Match]:
        """Latest first: of those that are alike, an old one has most likely been given up."""
        for each in reversed(self._by_key.get(key, ())):
            last = each.answered
            in_other_session = session_id and each.session_id and session_id != each.session_id
            if last and last.start <= start and last.end <= start + _OVERLAP_S and not in_other_session:
                yield each, last

    def _list(self, conversation: Conversation, keys: tuple[str, ...]) -> None:
        """Under these keys instead of its last ones. Nearly every key has just one conversation."""
        by_key, alone = self._by_key, (conversation,)
        for key in conversation.keys:
            if (alike := by_key.pop(key, alone)) != alone:
                at = alike.index(conversation) if conversation in alike else len(alike)
                by_key[key] = alike[:at] + alike[at + 1 :]
        for key in keys:
            if (alike := by_key.setdefault(key, alone)) is not alone:
                by_key[key] = alike[1 - _MAX_ALIKE :] + alone
        conversation.keys = keys

    def _forget_agent(self, conversation: Conversation) -> None:
        if self._by_agent.get(conversation.agent) is conversation:
            del self._by_agent[conversation.agent]


def _only(found: Iterator[Conversation]) -> Conversation | None:
    first = next(found, None)
    return None if next(found, None) else first


def _has_same_setup(sent: Fingerprint, last: Answered) -> bool:
    return (sent.tools, sent.system, sent.preamble) == (last.tools, last.system, last.preamble)


def _has_same_turns(sent: Fingerprint, before: Fingerprint) -> bool:
    """Both have no turns at all, or both have the examples of one template."""
    return (sent.echoed, sent.returned) == (before.echoed, before.returned)


def _turn(sent: Fingerprint, back: int) -> tuple[str, str]:
    """The hashes of one of its last turns: of the content, and of the random id."""
    return "".join(sent.echoed[back : back + 1]), "".join(sent.returned[back : back + 1])


def _has_other_id(sent: Fingerprint, last: Answered) -> bool:
    issued = last.fingerprint.issued
    return bool(issued and sent.returned and issued not in sent.returned)


def _follows(sent: Fingerprint, last: Answered) -> bool:
    """Whether a request that repeats the reply is the next call, and does not just hold a like example."""
    before = last.fingerprint
    if _has_same_turns(sent, before):
        return False
    return (
        (sent.opening == before.opening and sent.turns > before.turns)
        or (before.turns > 0 and _turn(sent, 1) == _turn(before, 0))
        or (last.answer_chars or 0) >= _DISTINCTIVE_CHARS
    )
