"""Signs Bedrock requests again. The client signed our host and path, which AWS would reject."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import NoCredentialsError
from multidict import CIMultiDict
from yarl import URL

from tokentach.config.routes import Route
from tokentach.diagnostics import describe, log
from tokentach.relay.failures import Failure, refusal, unreachable

_INFERENCE_PATH: Final = re.compile(
    r"/model/[A-Za-z0-9][^/\\#]*/(converse|converse-stream|invoke|invoke-with-response-stream|count-tokens)"
)
_SIGNATURE_HEADERS: Final = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token")
_COVERED: Final = ("x-amz", "content-type")
_NOT_UTF8: Final = re.compile(r"[\udc80-\udcff]")  # how such bytes are decoded


class AwsSigner:
    MAX_BODY_BYTES: Final = 32 * 1024 * 1024  # above what Bedrock accepts

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._session = botocore.session.Session()
        # Refreshing credentials calls out to AWS, and hashing a large body takes a while.
        self._thread = ThreadPoolExecutor(1, "aws-signer")

    @staticmethod
    def check_allowed(route: Route, method: str, target: str) -> None:
        """The credentials may allow much more than calling a model; a caller must not get at that."""
        path = target.removeprefix(route.base_path).partition("?")[0]
        if method != "POST" or not _INFERENCE_PATH.fullmatch(path):
            raise refusal(403, "not_signable", "only Bedrock's inference calls are signed and relayed")

    async def sign(self, route: Route, url: URL, headers: CIMultiDict[str], body: bytes) -> None:
        # Loopback does not keep out a web page that is open on this machine.
        if "Origin" in headers and not route.settings.aws_sign_allow_remote:
            raise refusal(403, "not_signable", "a request from a web page is not signed")
        for name in _SIGNATURE_HEADERS:
            headers.popall(name, None)
        names = (name.lower() for name in headers)
        covered = {name: ",".join(headers.getall(name)) for name in names if name.startswith(_COVERED)}
        if _NOT_UTF8.search("".join(covered.values())):
            raise refusal(400, "not_signable", "a header that the signature covers is not UTF-8")
        request = AWSRequest("POST", str(url), covered, body)
        try:
            async with asyncio.timeout(self._patience):
                await asyncio.get_running_loop().run_in_executor(
                    self._thread, self._add_signature, request, route
                )
        except TimeoutError:
            raise Failure(
                "timeout", 504, "aws_credentials", "timed out waiting for AWS credentials"
            ) from None
        except Exception as error:
            log.warning("No AWS credentials to sign with: %s.", describe(error))
            raise unreachable("aws_credentials", "the proxy has no AWS credentials to sign with") from None
        headers.extend(
            {name: request.headers[name] for name in _SIGNATURE_HEADERS if name in request.headers}
        )

    def _add_signature(self, request: AWSRequest, route: Route) -> None:
        credentials = self._session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        SigV4Auth(credentials.get_frozen_credentials(), "bedrock", route.region or "").add_auth(request)
