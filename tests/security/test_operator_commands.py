"""The operator's ACLs in docs/security.md are sufficient, and a command names the one that is missing."""

import pytest

from tests.cli.operator_commands import Operator
from tests.fixtures.process import run_command

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def administrator(kafka, app, sidecar):
    """A super user's commands. Each of the keys `a` and `b` has a failed record and a successor."""
    app.response = lambda request: 500 if request.body == b"poison" else 200
    administrator = Operator(kafka, sidecar)
    records = [(b"a", b"poison"), (b"b", b"poison"), (b"a", b"successor"), (b"b", b"successor")]
    kafka.produce(administrator.topic, records)
    return administrator


@pytest.fixture
def documented_acls(administrator):
    group = administrator.group
    readable_resources = [("group", group), ("topic", administrator.topic), ("topic", f"{group}.*")]
    return {
        *((*resource, operation) for resource in readable_resources for operation in ("Read", "Describe")),
        *(("topic", f"{group}.{suffix}", "Write") for suffix in ("control", "inbox", "resolved", "state")),
    }


@pytest.fixture
def create_runner(create_user, administrator):
    """Return a function that creates a principal with `acls`, and returns its `run_command`."""

    def build_runner(acls):
        settings = administrator.settings | create_user(acls)
        return lambda command: run_command(*command.split(), group=administrator.group, **settings)

    return build_runner


def test_documented_acls_are_sufficient(kafka, app, administrator, documented_acls, create_runner):
    process = administrator.start_sidecar()
    administrator.wait_for_last_retries(2)
    run = create_runner(documented_acls)

    def assert_output(command, expected_text):
        result = run(command)
        assert result.returncode == 0, result.stderr
        assert expected_text in result.stdout + result.stderr

    assert_output("pause", "Applied on 1 partition.")
    kafka.produce(administrator.topic, [(b"a", b"unread")])
    assert_output("group status", "4 (2 in")
    assert_output("find --key a", "3 records.")
    assert_output("resume", "Applied on 1 partition.")
    assert_output("skip --key a", "1 record skipped")
    app.response = 200
    assert_output("retry --all --dry-run", "1 record would be made due now.")
    assert_output("retry --all", "1 record made due now.")
    assert_output("dead replay --all --include-superseded", "1 dead letter replayed")
    assert run("dead discard --all").returncode == 0
    assert_output("group drain", "No record is pending.")
    assert [request.body for request in app.accepted_requests].count(b"poison") == 2
    process.stop()
    assert_output("group rewind --to earliest", administrator.topic)
    assert kafka.get_committed_offsets(administrator.group, administrator.topic) == {0: 0}


def test_removed_topic_needs_its_acl_while_it_has_pending_records(
    kafka, administrator, documented_acls, create_runner
):
    process = administrator.start_sidecar()
    administrator.wait_for_last_retries(2)
    process.stop()
    administrator.settings["topics"] = topic = kafka.create_unique_topic()
    acls = {acl for acl in documented_acls if acl[1] != administrator.topic} | {("topic", topic, "Describe")}

    result = create_runner(acls)("group drain")

    assert (result.returncode, result.stderr) == (
        2,
        f"Grant the Describe ACL on topic {administrator.topic}.\n",
    )


def test_missing_acl_is_named_and_nothing_changes(kafka, administrator, documented_acls, create_runner):
    process = administrator.start_sidecar()
    administrator.wait_for_last_retries(2)
    administrator.run("skip", "--key", "b")
    administrator.wait_for_status(dead_letter_count=1)
    process.stop()
    group, topic = administrator.group, administrator.topic
    kafka.produce(topic, [(b"a", b"unread")])
    committed_offsets = kafka.get_committed_offsets(group, topic)
    find, rewind, replay = "find --key a", "group rewind --to earliest", "dead replay --all"
    control_commands = ["retry --all", "skip --key a", "pause", "resume", "group drain"]
    cases = [
        (documented_acls, ["group status", find, rewind, *control_commands], group),
        ({("group", group, "Read"), ("group", group, "Describe")}, ["group status", "pause", replay], group),
        ({("group", group, "Read")}, [rewind], group),
        ({("topic", topic, "Read"), ("topic", topic, "Describe")}, [find, "group drain"], topic),
        ({("topic", topic, "Read")}, [find, rewind], topic),
        ({("topic", f"{group}.*", "Read")}, [find], f"{group}.state"),
        ({("topic", f"{group}.control", "Write")}, ["pause"], f"{group}.control"),
        ({("topic", f"{group}.state", "Write")}, [rewind], f"{group}.state"),
    ]

    unclear_results = []
    for missing_acls, commands, resource in cases:
        run = create_runner(documented_acls - missing_acls)
        for command in commands:
            result = run(command)
            if not (result.returncode == 2 and "ACL" in result.stderr and resource in result.stderr):
                unclear_results.append((missing_acls, command, result.returncode, result.stderr))

    assert unclear_results == []
    assert kafka.get_committed_offsets(group, topic) == committed_offsets
    assert kafka.get_end_offsets(f"{group}.control") == {0: 1}
