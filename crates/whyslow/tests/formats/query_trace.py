"""Prints as JSON the rows that Perfetto's trace processor gives for each query: query_trace.py VIEWERS TRACE SQL..."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

VIEWERS, TRACE = Path(sys.argv[1]), Path(sys.argv[2]).read_bytes()
sys.path.insert(0, str(VIEWERS / "python"))
api = import_module("perfetto.trace_processor.api")
rpc = import_module("perfetto.trace_processor.rpc")
schema = import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")


class Engine:
    """The transport to the trace processor."""

    def __init__(self) -> None:
        command = [VIEWERS / "node_modules/node/bin/node", Path(__file__).with_name("trace_processor.cjs")]
        self.process: Any = subprocess.Popen(
            [*command, VIEWERS / "engine"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def send(self, data: bytes) -> None:
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def read(self, length: int) -> bytes:
        data: bytes = self.process.stdout.read(length)
        assert len(data) == length, "the trace processor stopped"
        return data


def check_schema() -> None:
    trace = schema.Trace.FromString(TRACE)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "the trace has fields that Perfetto's schema lacks"


def main() -> None:
    check_schema()
    engine, protos = Engine(), api.ProtoFactory(api.PLATFORM_DELEGATE())
    client, message = rpc.TraceProcessorRpc(engine, protos), protos.TraceProcessorRpc
    for request in [
        message(request=message.TPM_APPEND_TRACE_DATA, append_trace_data=TRACE),
        message(request=message.TPM_FINALIZE_TRACE_DATA),
    ]:
        engine.send(protos.TraceProcessorRpcStream(msg=[request]).SerializeToString())
        reply = message.FromString(client._read_payload())
        assert not reply.append_result.error and not reply.finalize_data_result.error, reply
    answers = []
    for query in sys.argv[3:]:
        result = client.execute_query(query)
        assert not result.error, result.error
        rows = api.TraceProcessor.QueryResultIterator(result.column_names, result.batch)
        answers.append([[getattr(row, column) for column in result.column_names] for row in rows])
    engine.process.communicate()
    print(json.dumps(answers))


main()
