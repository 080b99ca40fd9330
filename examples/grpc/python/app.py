"""Receives records from the sidecar by gRPC, with or without SIDECAR_GRPC_STREAM. In this directory, run:

pip install grpcio-tools
python -m grpc_tools.protoc -I../../../sidecar/targets/grpc --python_out=. --grpc_python_out=. receiver.proto
python app.py
"""

import asyncio
import json
import logging
import os
import time

import grpc
from receiver_pb2 import Receipt, StreamReceipt
from receiver_pb2_grpc import ReceiverServicer, add_ReceiverServicer_to_server


async def process_record(record):
    """Do the app's work. The status code is the record's result."""
    value = record.value if record.HasField("value") else b"null"  # A tombstone has no value.
    try:
        print(record.attributes["id"], json.dumps(json.loads(value)), flush=True)
    except ValueError:
        return grpc.StatusCode.INVALID_ARGUMENT  # Rejected: the record becomes a dead letter.
    return grpc.StatusCode.OK


async def process_before_deadline(record):
    """Never raises, because an exception would end the stream for every record."""
    timeout_s = (record.deadline_unix_ns - time.time_ns()) / 1e9
    if timeout_s <= 0:
        return grpc.StatusCode.DEADLINE_EXCEEDED
    try:
        return await asyncio.wait_for(process_record(record), timeout_s)
    except TimeoutError:
        return grpc.StatusCode.DEADLINE_EXCEEDED
    except Exception:
        logging.exception("Cannot process %s", record.attributes["id"])
        return grpc.StatusCode.INTERNAL  # Failed: the record is retried.


async def process_batches(batches, results):
    """Process each record in its own task. Close the queue `results` after the last result."""

    async def put_result(record):
        results.put_nowait((record.delivery_id, await process_before_deadline(record)))

    try:
        async with asyncio.TaskGroup() as tasks:
            async for batch in batches:
                for record in batch.records:
                    tasks.create_task(put_result(record))
    finally:
        results.shutdown()


def build_receipt(results):
    receipt = StreamReceipt()
    for delivery_id, code in results:
        if code is grpc.StatusCode.OK:
            receipt.accepted.append(delivery_id)
        else:
            receipt.failures.add(delivery_id=delivery_id, code=code.value[0])
    return receipt


class Receiver(ReceiverServicer):
    async def Deliver(self, record, context):  # noqa: N802
        context.set_code(await process_record(record))
        return Receipt()

    async def DeliverStream(self, batches, context):  # noqa: N802
        results = asyncio.Queue()
        reader = asyncio.create_task(process_batches(batches, results))
        try:
            while True:
                # One message carries every result that is ready.
                ready_results = [await results.get()]
                ready_results += [results.get_nowait() for _ in range(results.qsize())]
                await context.write(build_receipt(ready_results))
        except asyncio.QueueShutDown:
            await reader
        finally:
            reader.cancel()  # If the stream is cancelled, the sidecar sends its pending records again.


async def run_server():
    server = grpc.aio.server()
    add_ReceiverServicer_to_server(Receiver(), server)
    server.add_insecure_port(f"127.0.0.1:{os.environ.get('PORT', '50051')}")
    await server.start()
    await server.wait_for_termination()


asyncio.run(run_server())
