"""A Produce request encoded without the Kafka client, which cannot send a header name that is not UTF-8."""

import socket
import struct
import time


def produce_with_raw_header(brokers, topic, value, header_name):
    header = _add_length_prefix(header_name) + _add_length_prefix(b"1")
    # Attributes, time and offset deltas, a null key, the value, and one header.
    record = _add_length_prefix(b"\0\0\0\x01" + _add_length_prefix(value) + b"\x02" + header)
    now_ms = int(time.time() * 1000)
    checksummed = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checksummed) + 9, -1, 2, _compute_crc32c(checksummed)) + checksummed
    request = struct.pack(">hhihhhii", 0, 3, 1, -1, -1, -1, 30_000, 1)  # Produce version 3, acks=all
    request += struct.pack(">h", len(topic)) + topic.encode() + struct.pack(">iii", 1, 0, len(batch)) + batch
    host, _, port = brokers.rpartition(":")
    with socket.create_connection((host, int(port)), timeout=30) as broker:
        broker.sendall(struct.pack(">i", len(request)) + request)
        assert broker.recv(4096)[22 + len(topic) :][:2] == b"\0\0", "the broker rejected the record"


def _add_length_prefix(data):
    """Prefix `data` with its length as a one-byte zigzag varint."""
    return bytes([len(data) * 2]) + data


def _compute_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
