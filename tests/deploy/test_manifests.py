"""Validates the rendered manifests on a real API server, under the restricted Pod Security Standard."""

import re
import shutil

import pytest
import yaml

from tests.deploy.apiserver import ApiServer
from tests.deploy.chart import (
    ALL_OPTIONS_VALUES,
    CHART,
    MINIMAL_VALUES,
    RELAY_VALUES,
    ROOT,
    filter_by_kind,
    get_container,
    get_pod_spec,
    render_chart,
    run_helm,
)

SIDECAR_ONLY_VALUES = MINIMAL_VALUES | {"app": {}, "target": "python:billing:handle"}
APP_WITH_HOOK = MINIMAL_VALUES["app"]["container"] | {
    "lifecycle": {"preStop": {"exec": {"command": ["/hook"]}}}
}
OPTIONAL_KINDS = {"PodMonitor", "PrometheusRule", "ScaledObject", "KafkaTopic", "KafkaUser"}
VARIANTS = {
    "native": MINIMAL_VALUES,
    "ordinary": MINIMAL_VALUES | {"native": False},
    "custom-app-hook": MINIMAL_VALUES | {"app": MINIMAL_VALUES["app"] | {"container": APP_WITH_HOOK}},
    "no-limits": MINIMAL_VALUES | {"resources": None},
    "no-drain": MINIMAL_VALUES | {"drainSeconds": 0},
    "sidecar-only": SIDECAR_ONLY_VALUES,
    "relay-only": RELAY_VALUES | {"strimzi": {"cluster": "main", "user": {"enabled": True}}},
    "socket": MINIMAL_VALUES
    | {
        "volumeMounts": [{"name": "socket", "mountPath": "/run/app"}],
        "pod": {"volumes": [{"name": "socket", "emptyDir": {}}]},
    },
    "all-options": ALL_OPTIONS_VALUES,
    "all-options-ordinary": ALL_OPTIONS_VALUES | {"native": False},
    "long-group-with-special-characters": ALL_OPTIONS_VALUES | {"group": "_Billing::" + "x" * 150},
}


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("api_server")) as api_server:
        yield api_server


@pytest.fixture(scope="module")
def parent_chart(tmp_path_factory):
    """A copy of the example chart, with the sidecar chart in its `charts` directory."""
    chart = shutil.copytree(CHART.with_name("example"), tmp_path_factory.mktemp("parent") / "example")
    shutil.copytree(CHART, chart / "charts" / CHART.name)
    return chart


@pytest.mark.parametrize("variant", VARIANTS)
def test_api_server_accepts_each_variant(api_server, variant):
    assert api_server.validate_manifests(render_chart(VARIANTS[variant])) == ""


def test_api_server_accepts_the_example_parent_chart(api_server, parent_chart):
    documents = render_chart({}, parent_chart)

    assert api_server.validate_manifests(documents) == ""
    assert len(documents) == 1
    assert get_container(get_pod_spec(documents)) == get_container(
        get_pod_spec(render_chart(MINIMAL_VALUES | {"topics": ["payments", "marketing"]}))
    )


def test_user_keeps_the_acls_of_removed_topics():
    strimzi = {"cluster": "main", "user": {"enabled": True, "removedTopics": ["old"]}}

    [user] = filter_by_kind(render_chart(MINIMAL_VALUES | {"strimzi": strimzi}), "KafkaUser")

    operations = {acl["resource"]["name"]: acl["operations"] for acl in user["spec"]["authorization"]["acls"]}
    assert operations["old"] == ["Read", "Describe", "DescribeConfigs"]


def test_parent_chart_renders_every_optional_resource(api_server, parent_chart):
    documents = render_chart(
        {"sidecar": ALL_OPTIONS_VALUES | {"app": {}, "enabled": True}, "global": {"a": 1}}, parent_chart
    )

    assert api_server.validate_manifests(documents) == ""
    assert {document["kind"] for document in documents} == {"Deployment", *OPTIONAL_KINDS}
    names = [(document["kind"], document["metadata"]["name"]) for document in documents]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("page", ["deployment.md", "security.md"])
def test_api_server_accepts_the_documented_values(api_server, page):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    values = [yaml.safe_load(example) for example in examples if example.startswith("# values")]

    assert values
    for example in values:
        assert (
            api_server.validate_manifests(render_chart(MINIMAL_VALUES | example.get("sidecar", example)))
            == ""
        )


@pytest.mark.parametrize("kind", ["Deployment", *sorted(OPTIONAL_KINDS)])
def test_api_server_reports_an_unknown_field(api_server, kind):
    document = next(document for document in render_chart(ALL_OPTIONS_VALUES) if document["kind"] == kind)
    document["spec"]["misspelt"] = 1

    assert 'unknown field "spec.misspelt"' in api_server.validate_manifests([document])


def test_api_server_reports_a_container_without_run_as_non_root(api_server):
    assert "runAsNonRoot" in api_server.validate_manifests(
        render_chart(MINIMAL_VALUES | {"securityContext": {"runAsNonRoot": None}})
    )


def test_helm_lint_passes():
    assert "0 chart(s) failed" in run_helm("lint", "--strict", CHART, "--values=-", values=ALL_OPTIONS_VALUES)
