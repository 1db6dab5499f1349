"""OpenTelemetry traces, as collectors of our own decode them."""

import os
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from caching import CHAT, TEXT
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from serving import ENDLESS, HELLO, PATIENCE, Server, failure_line, run

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SHORT = {"prompt": [5], "max_tokens": 1}


class Collector:
    def __init__(self, protocol):
        self.protocol, self.batches, self.refusals = protocol, queue.Queue(), []

    def take(self, count):
        """So many spans. `headers` and `resource` are then those of the last batch."""
        spans = []
        while len(spans) < count:
            self.headers, request = self.batches.get(timeout=PATIENCE)
            (batch,) = request.resource_spans
            self.resource = attributes(batch.resource)
            spans += batch.scope_spans[0].spans
        assert len(spans) == count
        return spans

    def Export(self, request, context):
        if self.refusals:
            codes = {503: grpc.StatusCode.UNAVAILABLE, 400: grpc.StatusCode.INVALID_ARGUMENT}
            context.abort(codes[self.refusals.pop(0)], "refused")
        self.batches.put((dict(context.invocation_metadata()), request))
        return ExportTraceServiceResponse()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector = self.server.collector
        body = self.rfile.read(int(self.headers["Content-Length"]))
        assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        status = collector.refusals.pop(0) if collector.refusals else 200
        if status == 200:
            collector.batches.put((self.headers, ExportTraceServiceRequest.FromString(body)))
        self.send_response(status)
        self.end_headers()


@pytest.fixture(params=["grpc", "http/protobuf"])
def collector(request):
    collector = Collector(request.param)
    if request.param == "grpc":
        listener = grpc.server(ThreadPoolExecutor(1))
        service.add_TraceServiceServicer_to_server(collector, listener)
        collector.url = f"grpc://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        listener.start()
        yield collector
        listener.stop(0).wait()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.collector = collector
        collector.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield collector
        listener.shutdown()


def attributes(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


def environment(**variables):
    own = {f"OTEL_{name}": str(value) for name, value in variables.items()}
    return os.environ | {"no_proxy": "127.0.0.1"} | own


@pytest.fixture
def serve(tessera, miniature):
    def start(collector, **variables):
        defaults = {"BSP_SCHEDULE_DELAY": 10}
        if collector.protocol != "grpc":
            defaults["EXPORTER_OTLP_TRACES_PROTOCOL"] = collector.protocol
        flags = ["--threads", 1, "--otlp-traces-endpoint", collector.url]
        return Server(tessera, "serve", miniature, *flags, env=environment(**defaults | variables))

    return start


def test_a_span_has_vllms_name_and_attributes(serve, collector):
    variables = {"SERVICE_NAME": "llm", "RESOURCE_ATTRIBUTES": "zone=a%20b, service.name=other"}
    with serve(collector, EXPORTER_OTLP_HEADERS="x-key=hunter%32", **variables) as server:
        began = time.time_ns()
        body = {"messages": HELLO, "max_tokens": 3, "temperature": 0.7, "top_p": 0.9}
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b"}
        reply = server.request("POST", CHAT, body, headers | {"X-Request-Id": "one"}).json()
        (span,) = collector.take(1)
        assert (span.name, span.kind) == ("llm_request", Span.SPAN_KIND_SERVER)
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
        assert (span.trace_state, len(span.span_id)) == ("a=b", 8)
        assert began <= span.start_time_unix_nano < span.end_time_unix_nano <= time.time_ns()
        assert collector.resource == {"service.name": "llm", "zone": "a b"}
        assert collector.headers["x-key"] == "hunter2"
        found = attributes(span)
        expected = {
            "gen_ai.request.id": "one",
            "gen_ai.request.n": 1,
            "gen_ai.request.max_tokens": 3,
            "gen_ai.request.temperature": 0.7,
            "gen_ai.request.top_p": 0.9,
            "gen_ai.usage.prompt_tokens": reply["usage"]["prompt_tokens"],
            "gen_ai.usage.completion_tokens": 3,
        }
        assert expected.items() <= found.items()
        metrics = server.metrics()
        for name, histogram in {
            "e2e": "e2e_request_latency",
            "time_to_first_token": "time_to_first_token",
            "time_in_queue": "request_queue_time",
            "time_in_model_prefill": "request_prefill_time",
            "time_in_model_decode": "request_decode_time",
            "time_in_model_inference": "request_inference_time",
        }.items():
            assert found[f"gen_ai.latency.{name}"] == metrics[f"{histogram}_seconds_sum"]
        assert b"Hello" not in span.SerializeToString()

        server.post(TEXT, n=2, **SHORT)
        first, second = collector.take(2)
        assert first.trace_id == second.trace_id != span.trace_id
        assert first.span_id != second.span_id
        assert not first.parent_span_id

        with closing(server.send("POST", TEXT, ENDLESS)):
            server.wait_for(num_requests_running=1)
        (span,) = collector.take(1)
        assert attributes(span)["tessera.finish_reason"] == "abort"
        assert span.status.code == Status.STATUS_CODE_UNSET
    assert "hunter" not in "".join(server.log)


def test_a_busy_collector_is_asked_again_and_a_refusal_is_counted(serve, collector):
    with serve(collector) as server:
        collector.refusals += [503, 503, 400]
        server.post(TEXT, **SHORT)
        server.wait_for(trace_spans_dropped_total=1)
        collector.refusals += [503]
        server.post(TEXT, request_id="kept", **SHORT)
        assert attributes(collector.take(1)[0])["gen_ai.request.id"] == "kept"
        server.wait_for(trace_spans_sent_total=1, trace_spans_dropped_total=1)
    assert sum("cannot send traces" in line for line in server.log) == 1


def test_full_batches_go_at_once_and_the_rest_at_the_end(serve, collector):
    with serve(collector, BSP_SCHEDULE_DELAY=10**7, BSP_MAX_EXPORT_BATCH_SIZE=100) as server:
        server.post(TEXT, n=102, **SHORT)
        collector.take(100)
        assert collector.batches.empty()
    collector.take(2)


@pytest.mark.parametrize("collector", ["http/protobuf"], indirect=True)
def test_sampling_and_broken_parents(serve, collector):
    low, high = (f"{'1' * 16}{digit}{'1' * 15}" for digit in "78")  # the low half decides
    broken = [f"00-{'0' * 32}-{PARENT}-00", f"ff-{TRACE}-{PARENT}-00", f"00-{TRACE}-00", "x"]

    def send(server, *parents):
        for parent in parents:
            assert server.request("POST", TEXT, SHORT, {"traceparent": parent}).status == 200

    with serve(collector) as server:
        send(server, f"00-{TRACE}-{PARENT}-00", *broken)
    assert not any(span.parent_span_id for span in collector.take(len(broken)))
    with serve(collector, TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG=0.5) as server:
        send(server, f"00-{high}-{PARENT}-01", f"00-{low}-{PARENT}-00")
    assert collector.take(1)[0].trace_id.hex() == low
    with serve(collector, SDK_DISABLED="true") as server:
        send(server, "")
    assert collector.batches.empty()


def test_a_collector_that_hangs_holds_up_no_request_and_no_stop(serve):
    """It would time out long after this test's patience has ended."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        collector = Collector("grpc")
        collector.url = f"me:hunter2@127.0.0.1:{listener.getsockname()[1]}"
        with serve(collector, BSP_MAX_QUEUE_SIZE=4, EXPORTER_OTLP_TIMEOUT=10_000) as server:
            for _ in range(10):
                server.post(TEXT, **SHORT)
            server.wait_for(trace_spans_sent_total=0, trace_spans_dropped_total=6)
    assert "hunter2" not in "".join(server.log)


@pytest.mark.parametrize(
    ("url", "variables", "words"),
    [
        ("ftp://127.0.0.1", {}, "give one like grpc://localhost:4317"),
        ("127.0.0.1:1", {"EXPORTER_OTLP_PROTOCOL": "http/json"}, "use grpc or http/protobuf"),
        ("127.0.0.1:1", {"EXPORTER_OTLP_HEADERS": "hunter2"}, "has an item that is no pair"),
        ("127.0.0.1:1", {"TRACES_SAMPLER": "xray"}, "use always_on"),
        ("127.0.0.1:1", {"BSP_MAX_QUEUE_SIZE": "0"}, "give a number from 1"),
    ],
)
def test_bad_settings(tessera, miniature, url, variables, words):
    flags = ["--otlp-traces-endpoint", url]
    line = failure_line(run(tessera, "serve", miniature, *flags, env=environment(**variables)))
    assert words in line
    assert "hunter2" not in line
