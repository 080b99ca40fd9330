"""Lower bound for CPU time at a low rate: one request at a time, with no retries or commits."""

import os
import socket
from urllib.parse import urlsplit

from bench.peers.bare_kafka import PARTITION, REQUEST_LINE, create_consumer
from sidecar.kafka.decode import decode_messages
from sidecar.targets.http.single import SingleEncoder

URL = urlsplit(os.environ["URL"])
encode_request = SingleEncoder(REQUEST_LINE, "application/json", "ce_type").encode
consumer = create_consumer()
connection = socket.create_connection((URL.hostname, URL.port))
while True:
    connection.sendall(encode_request(decode_messages(PARTITION, [consumer.poll()])))
    connection.recv(4096)
