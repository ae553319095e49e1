from fastapi_mcp_server.auth import Identity, JwtBearer


def keycloak(server: str, realm: str, resource: str, **options) -> JwtBearer:
    return JwtBearer(issuer=f"{server}/realms/{realm}", resource=resource, scopes=["read"], **options)


def auth0(domain: str, resource: str, **options) -> JwtBearer:
    return JwtBearer(issuer=f"https://{domain}/", resource=resource, scopes=["read"], **options)


def entra(tenant_id: str, application_id: str, resource: str, **options) -> JwtBearer:
    def identify(claims) -> Identity:
        # Hosts must ask for a scope by its full name, but the token holds the short one.
        scopes = [f"{resource}/{name}" for name in claims.get("scp", "").split()]
        return Identity(claims["oid"], scopes, claims, partition={"tenant": claims["tid"]})

    return JwtBearer(
        issuer=f"https://login.microsoftonline.com/{tenant_id}/v2.0",
        resource=resource,
        audience=application_id,
        scopes=[f"{resource}/read"],
        identify=identify,
        **options,
    )
