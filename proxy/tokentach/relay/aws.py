"""Signs Bedrock requests again. The client signed our host and path, which AWS would reject."""

import asyncio
import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Final

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from yarl import URL

from tokentach.config.egress import egress_proxy
from tokentach.config.routes import Route
from tokentach.diagnostics import describe, log
from tokentach.errors import UserError
from tokentach.relay.aiohttp_internals.heads import RequestHead
from tokentach.relay.failures import refusal, unreachable
from tokentach.relay.headers import Headers

_INFERENCE_PATH: Final = re.compile(
    r"/model/[A-Za-z0-9][^/\\#]*/(converse|converse-stream|invoke|invoke-with-response-stream|count-tokens)"
    r"|(/openai|/anthropic)?(/v1)?/((chat/)?completions|responses(/compact)?|messages(/count_tokens)?)"
)
_SIGNATURE_HEADERS: Final = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token")
_REPLACED: Final = {name.lower().encode() for name in _SIGNATURE_HEADERS}
_COVERED: Final = (b"x-amz", b"content-type")
_CLIENTS_SERVICE: Final = re.compile(r"/(bedrock(?:-mantle)?)/aws4_request")
_PARTS_PER_STEP: Final = 8


class _Signature(SigV4Auth):
    """Takes the body's hash instead of the body, which would have to be joined and hashed in one go."""

    body_hash: str

    def payload(self, request: AWSRequest) -> str:
        return self.body_hash


class _Session(botocore.session.Session):
    """Makes the clients that fetch credentials from STS or SSO. Left alone, they would ignore ALL_PROXY."""

    def create_client(self, *arguments: Any, **options: Any) -> Any:
        # Only a client knows its endpoint, and its proxy cannot be changed afterwards.
        endpoint = URL(super().create_client(*arguments, **options).meta.endpoint_url)
        proxy = egress_proxy(endpoint, os.environ)
        egress = Config(proxies={endpoint.scheme: str(proxy)} if proxy else {})
        options["config"] = (options.get("config") or Config()).merge(egress)
        return super().create_client(*arguments, **options)


class AwsSigner:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "aws-credentials")  # refreshing them calls out to AWS
        self._fetching: asyncio.Future[ReadOnlyCredentials | None] | None = None

    def check_allowed(self, route: Route, request: RequestHead, target: str) -> None:
        """The credentials may allow much more than calling a model; a caller must not get at that."""
        path = target.removeprefix(route.base_path).partition("?")[0]
        if request.method != "POST" or not _INFERENCE_PATH.fullmatch(path):
            raise refusal(403, "not_signable", "only Bedrock's inference calls are signed and relayed")
        # Loopback does not keep out a web page that is open on this machine.
        if "origin" in request.headers and not route.settings.aws_sign_allow_remote:
            raise refusal(403, "not_signable", "a request from a web page is not signed")

    async def sign(self, route: Route, target: str, headers: Headers, body: list[bytes]) -> Headers:
        """Returns the headers with our signature in place of the client's."""
        service = _service(route, target, headers)
        headers = [header for header in headers if header[0].lower() not in _REPLACED]
        url = f"{route.upstream.scheme}://{route.upstream.host_port_subcomponent}{target}"
        request = AWSRequest("POST", url, _covered(headers))
        digest = hashlib.sha256()
        for number, part in enumerate(body, 1):
            digest.update(part)
            if number % _PARTS_PER_STEP == 0:
                await asyncio.sleep(0)
        signature = _Signature(await self._credentials(), service, route.region or "")
        signature.body_hash = digest.hexdigest()
        signature.add_auth(request)
        added = (name for name in _SIGNATURE_HEADERS if name in request.headers)
        return headers + [(name.encode(), request.headers[name].encode()) for name in added]

    async def _credentials(self) -> ReadOnlyCredentials:
        """All requests wait for one fetch, so nothing of theirs queues behind a source that hangs."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.get_running_loop().run_in_executor(self._thread, self._fetch)
        fetching = self._fetching
        await asyncio.wait([fetching])  # which, if we are cancelled, leaves the fetch running for the others
        if credentials := fetching.result():
            return credentials
        raise unreachable("aws_credentials", "the proxy has no AWS credentials to sign with")

    @cached_property
    def _session(self) -> _Session:
        """Made in the thread, as a reload that adds signing must not hold up the event loop."""
        return _Session()

    def _fetch(self) -> ReadOnlyCredentials | None:
        try:
            credentials = self._session.get_credentials()
            if credentials:
                return credentials.get_frozen_credentials()
            cause = "none were found"
        except Exception as error:
            cause = str(error).rstrip(".") if isinstance(error, UserError) else describe(error)
        log.warning("No AWS credentials to sign with: %s.", cause)
        return None


def _covered(headers: Headers) -> dict[str, str]:
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        if name.lower().startswith(_COVERED):
            values.setdefault(name.lower(), []).append(value)
    try:
        return {name.decode(): b",".join(parts).decode() for name, parts in values.items()}
    except UnicodeError:
        raise refusal(400, "not_signable", "a header that the signature covers is not UTF-8") from None


def _service(route: Route, target: str, headers: Headers) -> str:
    """Bedrock's Mantle hosts are a service of their own. Another host name leaves it to the request."""
    host = route.upstream.host or ""
    if "bedrock-mantle" in host:
        return "bedrock-mantle"
    if "bedrock-runtime" in host or "/model/" in target:
        return "bedrock"
    authorization = next((value for name, value in headers if name.lower() == b"authorization"), b"")
    if named := _CLIENTS_SERVICE.search(authorization.decode("latin-1")):
        return named[1]
    return "bedrock" if "/openai/" in target else "bedrock-mantle"
