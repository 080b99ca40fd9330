"""Builds the configuration of each Kafka client, and describes client errors.

A user's property overrides a default, but never a property that the guarantees depend on.
A client's log lines reach `logging` only while that client is polled.
"""

import logging
import re
from typing import Any
from zlib import crc32

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from sidecar.config import ClientSettings, GroupSettings, KafkaSettings, properties
from sidecar.config.token import load_hook
from sidecar.errors import SetupError

_MAX_RECORD_BYTES = 100 * 2**20

_client_log = logging.getLogger("librdkafka")
# All clients share the user's properties, and each warns about those of the other client types.
# Each also logs every refused connection, which would hide the message of `describe_error`.
_DEBUG_ONLY_LINES = re.compile("will be ignored by this|^FAIL .*Connection refused")
_client_log.addFilter(
    lambda line: _client_log.isEnabledFor(logging.DEBUG) or not _DEBUG_ONLY_LINES.search(line.getMessage())
)

NO_RESPONSE_ERRORS = (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT)
CONNECTION_SETUP_ERRORS = (KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError._RESOLVE)
"""Reported only to a client's `error_cb`, while its requests time out."""

_ERROR_DESCRIPTIONS = {
    KafkaError._AUTHENTICATION: "authentication failed at the broker or token endpoint; "
    "check the SIDECAR_KAFKA_SASL_* settings",
    KafkaError.SASL_AUTHENTICATION_FAILED: "authentication failed at the broker; check the credentials",
    KafkaError._SSL: "TLS failed; check SIDECAR_KAFKA_SECURITY_PROTOCOL and the SIDECAR_KAFKA_SSL_* files",
    KafkaError._RESOLVE: "a broker's name does not resolve; check SIDECAR_BROKERS and advertised.listeners",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "a topic ACL is missing; grant Read to consume a topic "
    "or commit its offsets, and Write to produce to it",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "a group ACL is missing; grant Read and Describe on {group}",
    # An idempotent producer gets no producer ID unless it may write to at least one topic.
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "an ACL is missing; grant {producer_acls}",
    **dict.fromkeys(
        NO_RESPONSE_ERRORS,
        "no broker responds at {brokers}; "
        "check SIDECAR_BROKERS, SIDECAR_KAFKA_SECURITY_PROTOCOL and the network",
    ),
    KafkaError.UNKNOWN_TOPIC_OR_PART: "a topic or partition does not exist",
    KafkaError._UNKNOWN_TOPIC: "a topic does not exist",
    KafkaError._UNKNOWN_PARTITION: "a topic has too few partitions",
    **dict.fromkeys(
        (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError.INVALID_MSG),
        "a record batch is corrupt; move the partition's leader to an intact replica",
    ),
    KafkaError.MSG_SIZE_TOO_LARGE: "a record is too large; raise the topic's max.message.bytes",
    KafkaError.NOT_ENOUGH_REPLICAS: "too few replicas are in sync to accept a write",
    KafkaError._MSG_TIMED_OUT: "the broker did not acknowledge a write in time",
    KafkaError.FENCED_INSTANCE_ID: "another process has this SIDECAR_KAFKA_GROUP_INSTANCE_ID",
    KafkaError.UNRELEASED_INSTANCE_ID: "another process has this SIDECAR_KAFKA_GROUP_INSTANCE_ID",
    KafkaError.INVALID_SESSION_TIMEOUT: "the broker does not allow this SIDECAR_KAFKA_SESSION_TIMEOUT_MS",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "consumers with another assignment strategy, such as an eager "
    "one, are still in {group}; stop the old consumers, and keep SIDECAR_GROUP to resume at their offsets",
    KafkaError._INVALID_ARG: "librdkafka rejects the SIDECAR_KAFKA_* settings",
}


def build_admin_config(settings: ClientSettings) -> dict[str, Any]:
    return _build_config(settings, {}, {})


def build_producer_config(settings: ClientSettings) -> dict[str, Any]:
    defaults = {
        # The client checks the size before compression and the broker after it, so the broker decides.
        "message.max.bytes": _MAX_RECORD_BYTES,
        "compression.type": "lz4",
        "delivery.timeout.ms": 30_000,
    }
    return _build_config(settings, defaults, properties.FIXED_FOR_PRODUCERS)


def build_consumer_config(settings: ClientSettings, group: str) -> dict[str, Any]:
    defaults = {
        # The broker does not verify a batch that it reads from disk.
        "check.crcs": True,
        "group.protocol": "classic",
        "session.timeout.ms": round(settings.session_timeout_s * 1000),
        # Under the classic protocol, a member detects a rebalance from the heartbeat response.
        "heartbeat.interval.ms": 500,
    }
    fixed = properties.FIXED_FOR_CONSUMERS | properties.FIXED_FOR_CLASSIC_GROUPS | {"group.id": group}
    config = _build_config(settings, defaults, fixed)
    # Users set it for the producer, and a consumer rejects a fetch.max.bytes below it.
    config.pop("message.max.bytes", None)
    if config["group.protocol"] == "consumer":
        # Under KIP-848 these are broker settings, and the client constructor rejects them.
        for name in ("session.timeout.ms", "heartbeat.interval.ms", *properties.FIXED_FOR_CLASSIC_GROUPS):
            del config[name]
    elif config.get("group.instance.id") and isinstance(settings, KafkaSettings):
        # The classic protocol returns a restarted static member's old assignment even if its
        # subscription has changed (KAFKA-12759). With a new ID it joins as a new member.
        config["group.instance.id"] += f"-{_hash_subscription(settings.topics):08x}"
    return config


def _hash_subscription(topics_by_tier: tuple[tuple[str, ...], ...]) -> int:
    return crc32(",".join("+".join(sorted(topics)) for topics in topics_by_tier).encode())


def _build_config(
    settings: ClientSettings, defaults: dict[str, Any], fixed: dict[str, str]
) -> dict[str, Any]:
    return {
        "client.id": "kafka-sidecar",
        "topic.metadata.refresh.interval.ms": 10_000,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 2_000,
        **defaults,
        **{
            name: value
            for name, value in settings.get_kafka_properties().items()
            if name not in properties.FIXED
        },
        **properties.FIXED_FOR_ALL,
        **fixed,
        "bootstrap.servers": settings.brokers,
        "logger": _client_log,
        **({"oauth_cb": load_hook(settings.token_hook)} if settings.token_hook else {}),
    }


def validate_client_config(settings: ClientSettings) -> None:
    """Raise SetupError if a client constructor or the token hook fails. Connects to no broker."""
    if not settings.kafka:
        return
    if settings.token_hook:
        load_hook(settings.token_hook)(settings.get_kafka_properties().get("sasl.oauthbearer.config"))
    try:
        Producer(_remove_network_properties(build_producer_config(settings)))
        Consumer(_remove_network_properties(build_consumer_config(settings, "validation"))).close()
    except KafkaException as error:
        raise SetupError(describe_error(error.args[0], settings)) from None


def _remove_network_properties(config: dict[str, Any]) -> dict[str, Any]:
    prefixes = ("bootstrap.servers", "oauth_cb", "sasl.oauthbearer.")
    return {name: value for name, value in config.items() if not name.startswith(prefixes)}


def describe_error(error: KafkaError, settings: ClientSettings) -> str:
    """Return the likely cause and fix of `error`, followed by librdkafka's message."""
    # TLS 1.3 rejects a client certificate after the handshake, which librdkafka reports as a disconnect.
    code = KafkaError._SSL if "SSL alert" in error.str() else error.code()
    group = settings.group if isinstance(settings, GroupSettings) else None
    description = _ERROR_DESCRIPTIONS.get(code, f"Kafka reports {error.name()}").format(
        brokers=settings.brokers,
        group=f"the group {group}" if group else "the group",
        # This error can stop the service before its other ACLs are checked, so all are listed.
        producer_acls=f"Read, Describe and Write on the topic prefix `{settings.get_topic_prefix()}.`"
        if isinstance(settings, GroupSettings)
        else "Write on the topics of SIDECAR_TOPICS",
    )
    return f"{description} ({error.str().strip()})"
