"""Where OpenID providers differ. Each is played by a stand-in, as its documentation describes it."""

import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from fastapi_mcp_server.auth import Upstream
from tests.support.login import answer_of

KEY = rsa.generate_private_key(65537, 2048)
ENTRA, GOOGLE, OTHER = "https://login.microsoftonline.com", "https://accounts.google.com", "https://id.example"


@pytest.fixture
def log_in(serve, web):
    """Returns the person whom `identify` was given, or None if the login failed."""

    def log_in(issuer, claims, published=None, userinfo=None):
        people, sent = [], {}

        async def respond(request):
            if request.url.path.endswith("openid-configuration"):
                urls = {f"{name}_endpoint": f"{OTHER}/{name}" for name in ("authorization", "token", "userinfo")}
                return httpx2.Response(200, json={"issuer": published or issuer, "jwks_uri": f"{OTHER}/keys", **urls})
            if request.url.path == "/keys":
                key = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
                return httpx2.Response(200, json={"keys": [key]})
            if request.url.path == "/token":
                times = {"iat": int(time.time()), "exp": int(time.time()) + 60}
                token = jwt.encode({"sub": "42", "aud": "id", "nonce": sent["nonce"], **times, **claims}, KEY, "RS256")
                return httpx2.Response(200, json={"access_token": "a", "token_type": "Bearer", "id_token": token})
            return userinfo or httpx2.Response(200, json={"sub": "42"})

        web.respond = respond
        host = serve(
            upstream=Upstream(issuer, client_id="id", client_secret="s", identify=lambda who: people.append(who))
        )
        sent.update(answer_of(host.decide(host.authorize())))
        host.http.get("/oauth/callback", params={"code": "good", "state": sent["state"]})
        return people[0] if people else None

    return log_in


@pytest.mark.parametrize("status", [200, 401, 500])
def test_a_failed_userinfo_request_costs_only_the_profile(log_in, caplog, status):
    person = log_in(OTHER, {"iss": OTHER}, userinfo=httpx2.Response(status, json={"sub": "another", "name": "Eve"}))
    assert (person.subject, "name" in person.claims) == (f"{OTHER}|42", False)
    assert "The UserInfo request" in caplog.text


def test_only_google_may_leave_the_scheme_out_of_its_issuer(log_in):
    assert {log_in(GOOGLE, {"iss": iss}).subject for iss in (GOOGLE, "accounts.google.com")} == {f"{GOOGLE}|42"}
    for claims in ({"iss": "id.example"}, {"iss": GOOGLE}, {}):
        assert log_in(OTHER, claims) is None


@pytest.mark.parametrize("tenants", ["common", "organizations"])
def test_entras_endpoint_for_all_tenants_names_each_persons_own(log_in, tenants):
    issuer, template = f"{ENTRA}/{tenants}/v2.0", f"{ENTRA}/{{tenantid}}/v2.0"
    assert log_in(issuer, {"iss": f"{ENTRA}/t1/v2.0", "tid": "t1"}, template).subject == f"{ENTRA}/t1/v2.0|42"
    assert log_in(issuer, {"iss": f"{ENTRA}/t2/v2.0", "tid": "t1"}, template) is None
