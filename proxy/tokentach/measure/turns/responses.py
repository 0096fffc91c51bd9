"""OpenAI's Responses API in its WebSocket mode.

A request may name a lane, `stream_id`, which its events repeat. Lanes run side by side, and each serves its
requests in order.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Final

from msgspec import Struct

from tokentach.measure.turns.tracker import Tracker, TurnListener
from tokentach.measure.turns.turn import Turn
from tokentach.wire.decoding import decoder
from tokentach.wire.dialects.openai_responses import Event, decode_event, read_decoded
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.fingerprint import Sent
from tokentach.wire.request import from_path

_OPENINGS: Final = ("response.created", "response.queued")


class _ClientEvent(Struct):
    type: str | None = None
    stream_id: str | None = None
    generate: bool | None = None


_decode_client_event: Final = decoder(_ClientEvent, has_lists=False)


@dataclass(slots=True)
class _Lane:
    waiting: deque[Turn] = field(default_factory=deque)
    current: Turn | None = None
    # The server is about to continue a steered response, ahead of the requests that were already waiting.
    expects_successor: bool = False
    # An error has ended the last response, whose remaining events belong to none of the waiting requests.
    after_error: bool = False


class ResponsesTracker(Tracker):
    def __init__(self, endpoint: Endpoint, on_start: TurnListener, on_finish: TurnListener) -> None:
        super().__init__(endpoint, on_start, on_finish)
        self._lanes: dict[str | None, _Lane] = {}  # only those with an open turn
        self._last_request = from_path(endpoint)
        self._last_sent_was_request = True

    def read_client(self, at: float, message: bytes) -> None:
        event = _decode_client_event(message)
        self._last_sent_was_request = event.type == "response.create"
        if not self._last_sent_was_request:
            return
        turn = Turn(self._endpoint, self._last_request, at, start_is_known=True)
        turn.meter.read_request(message)
        turn.facts.is_generation = event.generate is not False  # or else it only prepares state
        self._last_request = turn.meter.request._replace(sent=Sent())  # no other turn has this prompt
        self._lanes.setdefault(event.stream_id, _Lane()).waiting.append(self._open(turn))

    def read_server(self, at: float, message: bytes) -> None:
        event = decode_event(message)
        name = event.stream_id
        if event.type == "error" and name is None and None not in self._lanes:
            name = self._lane_of_newest_request()  # a request may be refused before its lane is known
        lane = self._lanes.get(name) or _Lane()
        if event.type == "error":
            self._read_error(at, event, message, lane)
        elif event.type.startswith("response.steer."):
            lane.expects_successor &= event.type == "response.steer.accepted"
        elif event.type.startswith("response.") and (turn := self._turn_for(at, event, lane)):
            turn.add(at, read_decoded(event, message, turn.facts))
            if turn.facts.ended:
                steered = turn.facts.finish_reasons.get(0) == "steered"
                turn.facts.cancelled |= steered
                lane.current, lane.expects_successor = None, steered
                self._finish(turn, at)
        if lane.current or lane.waiting:
            self._lanes[name] = lane
        else:
            self._lanes.pop(name, None)

    def _lane_of_newest_request(self) -> str | None:
        asked_at = {name: lane.waiting[-1].started_at for name, lane in self._lanes.items() if lane.waiting}
        return max(asked_at, key=asked_at.__getitem__, default=None)

    def _turn_for(self, at: float, event: Event, lane: _Lane) -> Turn | None:
        opens = event.type in _OPENINGS
        new_id = event.response.id if opens and event.response else None
        if lane.current and new_id and lane.current.facts.response_id not in (None, new_id):
            self._finish(lane.current, None)  # its end was lost
            lane.current = None
        if lane.current is None:
            if lane.waiting and not lane.expects_successor and (opens or not lane.after_error):
                lane.current = lane.waiting.popleft()
            elif opens:
                lane.current = self._start(self._last_request, at, start_is_known=False)
            if lane.current:
                lane.expects_successor = lane.after_error = False
        return lane.current

    def _read_error(self, at: float, event: Event, message: bytes, lane: _Lane) -> None:
        status = event.status if isinstance(event.status, int) and 400 <= event.status < 600 else None
        # A 4xx refuses something that the client sent, which need not be the running response's request.
        refuses_other = status and status < 500 and (lane.waiting or not self._last_sent_was_request)
        if lane.current and not refuses_other:
            turn, lane.current, lane.after_error = lane.current, None, True
        elif lane.waiting:
            turn = lane.waiting.popleft()
            if status:
                turn.refuse(status)
        else:
            return
        turn.add(at, read_decoded(event, message, turn.facts))
        self._finish(turn, at)
