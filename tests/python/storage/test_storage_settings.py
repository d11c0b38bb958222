"""The settings of AWS, Azure and Google, as their own tools read them. One server on loopback stands for every host."""

import json
import os
import time

import arrowfeed as af
import botocore.loaders
import botocore.session
import pytest
from storage_support import Answer, Server, content
from support import ids


class Cloud(Server):
    """A store with `a.csv` everywhere, and a machine's service for credentials, which gives `issued`."""

    issued = None

    def answer(self, request, body):
        if request.key.endswith("a.csv"):
            return content(request, b"id\n1\n")
        if request.key == "latest/api/token":
            return Answer(200, {}, b"session")
        return Answer(200, {}, json.dumps(self.issued).encode()) if self.issued else Answer(404, {})

    def read(self, url, **options):
        """The last request of a read that worked."""
        assert ids(af.open(url, storage_options={"retries": 0} | options)) == [1]
        return self.requests[-1]


@pytest.fixture
def cloud(no_credentials, monkeypatch):
    with Cloud() as server:
        # As a proxy it also gets what a misread setting would send elsewhere.
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, server.endpoint)
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, server.endpoint.removeprefix("http://"))
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{server.endpoint}/identity")
        monkeypatch.setenv("HOME", str(no_credentials))
        yield server


# It keeps botocore's parsed models, which each new session would read again.
LOADER = botocore.loaders.create_loader()
SERVICES = """
[services local]
dynamodb =
  endpoint_url = @/dynamodb
s3 =
  # ours
  endpoint_url = @/service
sts =
  endpoint_url = @/sts
"""
CONFIGS = {
    "services": ("[default]\nservices = local\nendpoint_url = @/general" + SERVICES, {}),
    "no s3 there": ("[default]\nservices = x\nendpoint_url = @/general\n[services x]\nsts =\n endpoint_url = @/x", {}),
    "variable over services": ("[default]\nservices = local" + SERVICES, {"AWS_ENDPOINT_URL": "@/variable"}),
    "nested in a profile": ("[default]\nendpoint_url = @/general\nsts =\n  endpoint_url = @/sts\n  region = x", {}),
    "all indented": ("[default]\n  s3 =\n    max_queue_size = 1\n  # a note\n  endpoint_url = @/general", {}),
    "profile default": ("[profile default]\r\nendpoint_url = @/general\r\n", {}),
    "quoted": ('[profile "my work"]\nendpoint_url = @/work', {"AWS_PROFILE": "my work"}),
    "older variable": (
        "[default]\nendpoint_url = @/general\n[profile work]\nendpoint_url = @/work",
        {"AWS_DEFAULT_PROFILE": "work"},
    ),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_the_endpoint_is_the_one_that_botocore_finds(cloud, no_credentials, monkeypatch, case):
    config, variables = CONFIGS[case]
    (no_credentials / "config").write_bytes(config.replace("@", cloud.endpoint).encode())
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("@", cloud.endpoint))
    session = botocore.session.Session()
    session.register_component("data_loader", LOADER)
    expected = session.create_client("s3", "x", aws_access_key_id="x", aws_secret_access_key="x").meta.endpoint_url
    assert f"{cloud.endpoint}/{cloud.read('s3://box/a.csv', anonymous=True).key}" == f"{expected}/box/a.csv"


def test_a_missing_services_section(cloud, no_credentials):
    (no_credentials / "config").write_text(f"[default]\nservices = absent\nendpoint_url = {cloud.endpoint}\n")
    with pytest.raises(af.InvalidError, match=r"\[services absent\]"):
        cloud.read("s3://box/a.csv", anonymous=True)


def test_configured_endpoints_can_be_ignored(cloud, no_credentials, monkeypatch):
    """Either would be refused, as it is no URL."""
    (no_credentials / "config").write_text("[default]\nendpoint_url = x\nignore_configured_endpoint_urls = true\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "x")
    cloud.read("s3://box/a.csv", anonymous=True, endpoint_url=cloud.endpoint)


@pytest.mark.parametrize("url", ["s3://box/a.csv", "gs://box/a.csv", "az://box/a.csv"])
def test_a_machine_without_a_role_has_no_credentials(cloud, monkeypatch, url):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "own")
    with pytest.raises(af.StorageError, match=r"no credentials were found.*anonymous"):
        cloud.read(url, endpoint_url=cloud.endpoint)
    assert cloud.requests[-1].status == 404


def test_azure_asks_the_identity_endpoint(cloud, monkeypatch):
    monkeypatch.setenv("IDENTITY_HEADER", "proof")
    cloud.issued = {"access_token": "issued", "expires_on": str(int(time.time()) + 3600)}
    read = cloud.read("az://box/a.csv", endpoint_url=cloud.endpoint, account_name="own")
    assert (cloud.requests[0].key, cloud.requests[0].headers["X-Identity-Header"]) == ("identity", "proof")
    assert read.headers["Authorization"] == "Bearer issued"


def test_azure_in_another_cloud(cloud, monkeypatch):
    settings = "DefaultEndpointsProtocol=http;AccountName=own;AccountKey=ZHVtbXk=;EndpointSuffix=cloud.invalid"
    expected = "http://own.blob.cloud.invalid/box/a.csv"
    assert cloud.read("az://box/a.csv", connection_string=settings).target == expected
    stated = cloud.read("az://box/a.csv", endpoint_url=cloud.endpoint, connection_string=settings)
    assert stated.target == f"{cloud.endpoint}/box/a.csv"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
    assert cloud.read("az://box/a.csv").target == expected


def bearer_of_google(cloud, **options):
    return cloud.read("gs://box/a.csv", endpoint_url=cloud.endpoint, **options).headers["Authorization"]


@pytest.mark.parametrize(
    ("token", "expected"),
    [("anon", None), ("cloud", "Bearer issued"), ("google_default", "Bearer issued"), ("ya29.own", "Bearer ya29.own")],
)
def test_the_tokens_of_gcsfs(cloud, token, expected):
    cloud.issued = {"access_token": "issued", "expires_in": 3600}
    assert bearer_of_google(cloud, token=token) == expected


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
def test_federated_credentials_are_exchanged_by_gcloud(cloud, tmp_path, monkeypatch, kind):
    (tmp_path / "own.json").write_text(json.dumps({"type": kind}))
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/sh\necho "$3:${GOOGLE_APPLICATION_CREDENTIALS##*/}"\n')
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    assert bearer_of_google(cloud, token=str(tmp_path / "own.json")) == "Bearer print-access-token:own.json"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "own.json"))
    assert bearer_of_google(cloud) == "Bearer print-access-token:own.json"
    gcloud.unlink()
    with pytest.raises(af.StorageError, match=r"own\.json.*federated.*gcloud"):
        bearer_of_google(cloud)
    assert bearer_of_google(cloud, anonymous=True) is None
