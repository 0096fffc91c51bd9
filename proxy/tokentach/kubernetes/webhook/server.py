"""The webhook's server for /mutate, and its metrics."""

import base64
from collections.abc import Callable
from time import perf_counter
from typing import Final

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from tokentach.diagnostics import log
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.webhook.admission import Decision, Result, decide
from tokentach.kubernetes.workloads import Object

# The API server accepts objects of up to 3 MiB, and wraps them in the review.
_MAX_REVIEW_BYTES: Final = 8 * 2**20
_SECONDS_BUCKETS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class _Review(msgspec.Struct):
    request: Object


class WebhookMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.admissions = Counter(
            "tokentach_webhook_admissions",
            "Admission requests. With `skipped` or `error`, a labelled pod started without the sidecar.",
            ["result"],
            registry=self.registry,
        )
        self.seconds = Histogram(
            "tokentach_webhook_admission_seconds",
            "Time taken to answer an admission request.",
            buckets=_SECONDS_BUCKETS,
            registry=self.registry,
        )
        self.certificate_errors = Counter(
            "tokentach_webhook_certificate_errors",
            "Failures to reload the certificate, or to publish it to the API server.",
            registry=self.registry,
        )
        for result in Result:
            self.admissions.labels(result)

    async def scrape(self, request: web.BaseRequest) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self.registry), headers=headers)


def admission_server(
    defaults: Options, metrics: WebhookMetrics, is_stopping: Callable[[], bool]
) -> web.Server:
    async def handle(request: web.BaseRequest) -> web.Response:
        if (request.method, request.path) != ("POST", "/mutate"):
            return web.Response(status=404, text="This port serves POST /mutate.\n")
        began = perf_counter()
        try:
            body = await request.clone(client_max_size=_MAX_REVIEW_BYTES).read()
            review = msgspec.json.decode(body, type=_Review)
        except (ValueError, RecursionError, msgspec.DecodeError, web.HTTPRequestEntityTooLarge):
            # With no request to name in an answer, `failurePolicy: Ignore` admits the pod.
            metrics.admissions.labels(Result.ERROR).inc()
            return web.Response(status=400, text="Expected an AdmissionReview of at most 8 MiB.\n")
        decision = decide(review.request, defaults)
        metrics.admissions.labels(decision.result).inc()
        if decision.result is not Result.IGNORED or decision.warnings:
            # The warnings go to whoever creates the pod, which is seldom a person.
            log.info("%s: %s. %s", decision.subject, decision.result, " ".join(decision.warnings))
        answer = msgspec.json.encode(_answer(review.request.get("uid"), decision))
        metrics.seconds.observe(perf_counter() - began)
        response = web.Response(body=answer, content_type="application/json")
        if is_stopping():
            # The API server would keep using this connection until it broke, and then skip a pod.
            response.force_close()
        return response

    return web.Server(handle, access_log=None)


def _answer(uid: object, decision: Decision) -> Object:
    response: Object = {"uid": uid, "allowed": True}
    if decision.patch:
        patch = base64.b64encode(msgspec.json.encode(decision.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    if decision.warnings:
        response["warnings"] = decision.warnings
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
