"""The `backend=` setting, and its password."""

import sys
import traceback
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.backends import MemoryBackend, PostgresBackend, RedisBackend
from tests.support.backends import open_url, worker
from tests.support.databases import PASSWORD, redis_server
from tests.support.servers import free_port

SECRET = "s3cr3t"


def everything_in(error):
    chain = []
    while error is not None:
        chain += [repr(error), *traceback.format_exception(error)]
        error = error.__cause__ or error.__context__
    return "".join(chain)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("", "must begin with"),
        (f"mysql://me:{SECRET}@127.0.0.1/db", "must begin with"),
        (f"postgresql+psycopg://me:{SECRET}/db", "must have the form"),
        (f"host=127.0.0.1 password={SECRET}", "must begin with"),
        (f"redis://me:{SECRET}", "must have the form"),
        (f"redis://:{SECRET}@127.0.0.1/cache", "must have the form"),
        (f"redis://127.0.0.1?{SECRET}=1", "must have the form"),
        (f"redis://:{SECRET}/x@127.0.0.1", "Percent-encode"),
        (f"postgresql://me:x@{SECRET}@127.0.0.1/db", "Percent-encode"),
        (f"postgresql://me:{SECRET}%00@127.0.0.1/db", "must have the form"),
        (f"postgres://me:{SECRET}@127.0.0.1/db?colour=red", "must have the form"),
    ],
)
def test_a_wrong_url_is_refused_at_once_and_not_quoted(url, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        McpRouter(name="x", backend=url)
    assert SECRET not in everything_in(caught.value)


@pytest.mark.parametrize("value", [b"redis://", object(), MemoryBackend])
def test_what_is_no_backend_is_refused(value):
    with pytest.raises(TypeError, match="an instance of a Backend"):
        McpRouter(name="x", backend=value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MemoryBackend(max_entries=0),
        lambda: RedisBackend("redis://127.0.0.1", max_connections=0),
        lambda: PostgresBackend("postgresql://127.0.0.1", max_connections=0),
        lambda: PostgresBackend("postgresql://127.0.0.1", max_entries=0),
    ],
)
def test_bounds_must_be_positive(make):
    with pytest.raises(ValueError, match="at least 1"):
        make()


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [
        ("redis", "redis.asyncio", "redis"),
        ("rediss", "redis.asyncio", "redis"),
        ("postgresql", "psycopg", "postgres"),
        ("postgres", "psycopg", "postgres"),
    ],
)
def test_a_missing_driver_names_its_extra(scheme, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        McpRouter(name="x", backend=f"{scheme}://127.0.0.1")


@pytest.mark.anyio
async def test_a_wrong_password_is_reported_and_not_shown(server, name, caplog):
    caplog.set_level("DEBUG")
    url = server.url.replace(PASSWORD, SECRET)
    backend = open_url(url)
    with pytest.raises(ConnectionError, match="password") as caught:
        await backend.read(name)
    await backend.close()
    async with worker(url, name) as client:
        reply = await client.call_tool("limited")
    assert reply.status_code == 503
    assert "password" in caplog.text
    assert SECRET not in everything_in(caught.value) + repr(backend) + caplog.text + reply.body.decode()


@pytest.mark.anyio
async def test_a_password_that_the_server_repeats_is_masked(postgres):
    backend = PostgresBackend(postgres.url + PASSWORD)
    with pytest.raises(ConnectionError, match=r'database "postgres\*\*\*" does not exist'):
        await backend.read("key")
    await backend.close()


@pytest.mark.anyio
async def test_rediss_speaks_tls_and_checks_the_certificate(tmp_path):
    certificate, key = self_signed(tmp_path)
    port = free_port()
    files = ["--tls-cert-file", certificate, "--tls-key-file", key]
    with redis_server("--tls-port", str(port), "--tls-auth-clients", "no", *files):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
        trusting, wary = RedisBackend(f"{url}?ssl_ca_certs={certificate}"), RedisBackend(url)
        assert await trusting.take("key", 1, 1) == 0
        with pytest.raises(ConnectionError, match="certificate verify failed"):
            await wary.take("key", 1, 1)
        await trusting.close()
        await wary.close()


def self_signed(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    subject, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    paths = directory / "certificate.pem", directory / "key.pem"
    paths[0].write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    paths[1].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return paths
