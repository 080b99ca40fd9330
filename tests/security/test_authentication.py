"""Each authentication method on a real broker, and the error for each misconfiguration."""

import pytest
from confluent_kafka import KafkaError

from sidecar.config import ClientSettings
from sidecar.kafka.error_tracker import ErrorTracker
from tests.security.broker import PASSWORD, USER
from tests.security.certificates import CertificateAuthority

WRONG_PASSWORD = "wrong-horse-staple"


@pytest.mark.parametrize(
    "method", ["tls", "mutual_tls", "password", "scram_256", "scram_512", "oidc", "token_hook"]
)
def test_every_client_authenticates(method, auth, sidecar, topic, run_cli, assert_delivery):
    settings = getattr(auth, f"build_{method}")()
    process = sidecar(topics=topic, log_level="debug", **settings)

    assert_delivery()

    exit_code, list_output = run_cli("dead", "list", "--json", **settings)
    assert (exit_code, len(list_output.splitlines())) == (0, 1), list_output
    exit_code, check_output = run_cli("check", **settings)
    assert exit_code == 0, check_output
    assert PASSWORD not in process.log + process.get("/status")[1] + check_output
    assert process.stop() == 0


def test_username_and_password_are_read_from_files(auth, sidecar, topic, assert_delivery, tmp_path):
    (tmp_path / "user").write_text(f"{USER}\n")
    (tmp_path / "password").write_bytes(f"{PASSWORD}\r\n".encode())
    files = {"sasl_username_file": tmp_path / "user", "sasl_password_file": tmp_path / "password"}

    sidecar(topics=topic, **auth.build_sasl("SCRAM-SHA-512", **files))

    assert_delivery()


def use_wrong_password(auth, _):
    return auth.build_password(password=WRONG_PASSWORD), "authentication failed"


def use_wrong_scram_password(auth, _):
    return auth.build_password("SCRAM-SHA-512", WRONG_PASSWORD), "authentication failed"


def use_wrong_client_secret(auth, _):
    return auth.build_oidc(WRONG_PASSWORD), "Failed to acquire SASL OAUTHBEARER token"


def use_unknown_broker_certificate(auth, directory):
    return auth.build_tls() | {
        "kafka_ssl_ca_location": CertificateAuthority(directory).certificate
    }, "TLS failed"


def use_unknown_client_certificate(auth, directory):
    return auth.build_mutual_tls(CertificateAuthority(directory).issue_certificate(USER)), "TLS failed"


def use_no_tls(auth, _):
    return {"brokers": auth.build_tls()["brokers"]}, "SIDECAR_KAFKA_SECURITY_PROTOCOL"


MISCONFIGURATIONS = [
    use_wrong_password,
    use_wrong_scram_password,
    use_wrong_client_secret,
    use_unknown_broker_certificate,
    use_unknown_client_certificate,
    use_no_tls,
]


def test_check_reports_rejected_client_secret_without_network_error(auth, run_cli):
    _, check_output = run_cli("check", **auth.build_oidc(WRONG_PASSWORD))

    assert "Failed to acquire SASL OAUTHBEARER token" in check_output
    assert "no broker responds" not in check_output


def test_timeout_is_not_reported_while_authentication_fails():
    errors = ErrorTracker(ClientSettings(brokers="127.0.0.1:9092"), on_failure=pytest.fail)

    errors.on_client_error(KafkaError(KafkaError._AUTHENTICATION))
    errors.report_error("The sidecar cannot start", KafkaError(KafkaError._TIMED_OUT))

    (problem,) = errors.messages
    assert "authentication failed" in problem


@pytest.mark.parametrize("misconfigure", MISCONFIGURATIONS)
@pytest.mark.long
def test_check_and_run_name_misconfiguration(misconfigure, auth, sidecar, topic, run_cli, tmp_path):
    settings, expected_message = misconfigure(auth, tmp_path)
    process = sidecar(topics=topic, ready=False, **settings)

    exit_code, check_output = run_cli("check", **settings)

    assert exit_code != 0
    assert expected_message in check_output
    process.wait_for_log(expected_message)
    assert process.get("/readyz")[0] != 200
    for secret in (WRONG_PASSWORD, PASSWORD, "Traceback"):
        assert secret not in check_output + process.log + process.get("/status")[1]
