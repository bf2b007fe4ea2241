"""OTLP/HTTP logs, read with OpenTelemetry's own protobuf definitions by a mock collector."""

import ssl
import threading
import time

import pytest
from fleet_support import START_US, event, serving, ship, stored, upload
from harness import MIB, PROGRAMS
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_ERROR, SEVERITY_NUMBER_INFO

ACCEPTED = (200, b"")


def values(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


def decode(request):
    message = ExportLogsServiceRequest.FromString(request.body)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    (resource_logs,) = message.resource_logs
    return resource_logs


def records(collector):
    return [one for sent in collector.requests for one in decode(sent).scope_logs[0].log_records]


def export(box, collector, *arguments, status=0, scheme="http", **settings):
    settings = {"ENDPOINT": f"{scheme}://{collector.address}", **settings}
    environment = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()}
    if not (box.folder / "upload.jsonl").exists():
        upload(box, [event(1)])
    return ship(box, "--to", "otlp", "upload.jsonl", *arguments, env=environment, status=status)


def test_records_hold_what_the_other_stores_do(box):
    box.run(PROGRAMS / "observed", "die")
    box.environment["OTEL_SERVICE_NAME"] = "edge"
    upload(box, [event(1, weight=500, release="1.2", tags={"zone": "eu"}, peak={"array_bytes": 0})])
    with serving(lambda request: ACCEPTED) as collector:
        export(box, collector, box.runs)
    (request,) = collector.requests
    assert (request.path, request.headers["Content-Type"]) == ("/v1/logs", "application/x-protobuf")
    assert request.headers["Content-Encoding"] == "gzip"
    assert values(decode(request).resource.attributes) == {"service.name": "edge"}
    span, death = records(collector)
    assert (span.time_unix_nano, span.event_name) == (START_US * 1000, "memtally.execute")
    assert (span.severity_number, death.severity_number) == (
        SEVERITY_NUMBER_INFO,
        SEVERITY_NUMBER_ERROR,
    )
    assert values(span.attributes)["log.record.uid"] == event(1)["id"]
    assert values(span.attributes)["memtally.tag.zone"] == "eu"

    ship(box, "upload.jsonl", box.runs)
    apart = "lane cohort step death peak_bin remaining_bin process_id event_id load_id tags".split()
    for record, row in zip((span, death), stored(box), strict=True):
        sent = values(record.attributes)
        for column in row.keys() - apart:
            assert sent.get(f"memtally.{column}") == row[column], column


def test_batches(box):
    upload(box, [event(n) for n in range(1, 2501)])
    with serving(lambda request: ACCEPTED) as collector:
        export(box, collector)
        export(box, collector)
    assert len(collector.requests) == 3
    assert len({values(one.attributes)["log.record.uid"] for one in records(collector)}) == 2500


def test_the_standard_variables(box):
    with serving(lambda request: ACCEPTED) as collector:
        base = f"http://{collector.address}"
        export(box, collector, ENDPOINT=f"{base}/a/", HEADERS="k = a%20b=, x=1", COMPRESSION="none")
        for_logs = {"LOGS_ENDPOINT": f"{base}/b", "LOGS_HEADERS": "k=c", "LOGS_COMPRESSION": "gzip"}
        export(box, collector, HEADERS="x=1", COMPRESSION="none", **for_logs)
    seen = [
        (request.path, *(request.headers[name] for name in ("k", "x", "Content-Encoding")))
        for request in collector.requests
    ]
    assert seen == [("/a/v1/logs", "a b=", "1", None), ("/b", "c", None, "gzip")]


@pytest.mark.parametrize(
    "setting",
    [
        ("PROTOCOL", "grpc"),
        ("COMPRESSION", "zstd"),
        ("TIMEOUT", "10s"),
        ("HEADERS", "SECRET"),
        ("HEADERS", "a=SECRET%0D%0AHost: b"),
    ],
)
def test_a_bad_variable_is_named(box, setting):
    with serving(lambda request: ACCEPTED) as collector:
        message = export(box, collector, status=2, **dict([setting])).stderr
    assert f"OTEL_EXPORTER_OTLP_{setting[0]}" in message and "SECRET" not in message
    assert not collector.requests


@pytest.mark.parametrize("reply", [(429, b""), (502, b""), (503, b""), (504, b""), None])
def test_what_is_retried(box, reply):
    replies = [ACCEPTED, reply]
    with serving(lambda request: replies.pop()) as collector:
        assert "trying again" in export(box, collector, "--retry-for", "100").stderr
    first, second = records(collector)
    assert first.attributes == second.attributes


def test_retries_back_off_and_obey_retry_after(box):
    replies = [ACCEPTED, (503, b""), (503, b""), (429, b"", ("Retry-After", "1"))]
    times = []
    with serving(lambda request: times.append(time.monotonic()) or replies.pop()) as collector:
        export(box, collector)
    for at, least in enumerate([1, 0.25, 0.5]):
        assert times[at + 1] - times[at] >= least


@pytest.mark.parametrize("status", [400, 401, 404, 413, 500])
def test_what_is_not_retried_is_kept_for_next_time(box, status):
    replies = [ACCEPTED, (status, b"\x12\x10bad token SECRET")]
    with serving(lambda request: replies.pop()) as collector:
        message = export(box, collector, status=1, HEADERS="Authorization=Bearer SECRET").stderr
        assert f"answered {status}" in message and "bad token ******;" in message
        assert len(collector.requests) == 1
        assert "Shipped 1 event " in export(box, collector).stdout


def test_a_partial_success_is_reported_and_never_sent_again(box):
    partial = {"rejected_log_records": 1, "error_message": "too old"}
    body = ExportLogsServiceResponse(partial_success=partial).SerializeToString()
    with serving(lambda request: (200, body)) as collector:
        message = export(box, collector, status=1).stderr
        export(box, collector)
    assert "rejected 1 of the events" in message and "too old" in message
    assert len(collector.requests) == 1


def test_a_silent_collector_times_out(box):
    over = threading.Event()
    with serving(lambda request: over.wait() and None) as collector:
        message = export(box, collector, "--retry-for", "0", status=1, TIMEOUT="100").stderr
        over.set()
    assert "timed out" in message or "imeout" in message


def test_a_huge_reply_is_refused(box):
    with serving(lambda request: (200, bytes(5 * MIB))) as collector:
        assert "a reply of more than 4 MiB" in export(box, collector, status=1).stderr


def test_tls_needs_a_trusted_certificate_for_the_right_host(box, certify):
    certificate, _, tls = certify("elsewhere", "127.0.0.2")
    with serving(lambda request: ACCEPTED, tls) as collector:
        assert "self-signed" in export(box, collector, scheme="https", status=1).stderr
        result = export(box, collector, scheme="https", status=1, CERTIFICATE=certificate)
    assert "subject name matches" in result.stderr and not collector.requests


def test_mutual_tls(box, certify):
    certificate, _, tls = certify("server")
    client, key, _ = certify("client")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(client)
    with serving(lambda request: ACCEPTED, tls) as collector:
        trusting = {"scheme": "https", "CERTIFICATE": certificate}
        export(box, collector, "--retry-for", "0", status=1, **trusting)
        export(box, collector, **trusting, CLIENT_CERTIFICATE=client, CLIENT_KEY=key)
    assert len(records(collector)) == 1
