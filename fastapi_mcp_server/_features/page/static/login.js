// The sign-in window: the authorization code flow with PKCE. The window leaves for the issuer, and comes back here.
// The request comes from the page over a same-origin channel and never from the address, so a link cannot start one.

import { toBase64 } from "./json.js";
import { discover, fetchJson, formOf, requestToken, revokeToken } from "./oauth.js";

const PAGE_TIMEOUT = 5000; // Milliseconds.

const redirectUri = location.origin + location.pathname;
const reply = new URLSearchParams(location.search);
// The state names the channel, so that a login can end in another window than it began in, as with a link by mail.
const id = reply.get("state")?.split(".")[0] ?? location.hash.slice(1);
const channel = new BroadcastChannel(`fastapi-mcp-server/login/${id}`);

const base64Url = (bytes) => toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const randomText = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));

/** Resolves to the page's request, with the `flow` that this window or an earlier one has told it of. */
function askPage(message) {
  return new Promise((resolve, reject) => {
    channel.onmessage = ({ data }) => data.request && resolve(data.request);
    channel.postMessage(message);
    setTimeout(reject, PAGE_TIMEOUT, new Error("The page was closed or reloaded. Start again from its Authorize."));
  });
}

async function register({ registration_endpoint: url }) {
  if (!url) throw new Error("This issuer does not let clients register. Enter a client ID.");
  const client = {
    client_name: "MCP page",
    redirect_uris: [redirectUri],
    grant_types: ["authorization_code"],
    response_types: ["code"],
    token_endpoint_auth_method: "none",
  };
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(client) };
  try {
    return (await fetchJson(url, request)).client_id;
  } catch (error) {
    throw new Error(`The page could not register itself, so enter a client ID. ${error.message}`);
  }
}

async function start({ issuer, metadataUrl, endpoints, resource, scope, clientId }) {
  if (!isSecureContext) throw new Error("Signing in needs https, or a loopback address.");
  const metadata = endpoints ?? (await (issuer ? discover(issuer) : fetchJson(metadataUrl)));
  const url = new URL(metadata.authorization_endpoint, location);
  if (!/^https?:$/.test(url.protocol)) throw new Error(`The authorization endpoint ${url} is no web address.`);
  const [state, verifier] = [`${id}.${randomText()}`, randomText()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const query = {
    response_type: "code",
    client_id: clientId || (await register(metadata)),
    redirect_uri: redirectUri,
    code_challenge: base64Url(new Uint8Array(digest)),
    code_challenge_method: "S256",
    state,
    scope,
    resource,
  };
  for (const [name, value] of formOf(query)) url.searchParams.set(name, value);
  await askPage({ flow: { state, verifier, metadata, clientId: query.client_id } });
  location.replace(url);
}

async function finish({ resource, clientSecret, flow }) {
  const { state, verifier, metadata, clientId } = flow ?? {};
  if (reply.get("state") !== state) throw new Error("The issuer's reply belongs to another sign-in.");
  const needsIssuer = metadata.authorization_response_iss_parameter_supported || reply.has("iss");
  if (metadata.issuer && needsIssuer && reply.get("iss") !== metadata.issuer)
    throw new Error(`The reply does not come from ${metadata.issuer}.`);
  if (reply.has("error"))
    throw new Error(`The issuer refused: ${reply.get("error_description") ?? reply.get("error")}`);
  const grant = { grant_type: "authorization_code", code: reply.get("code"), code_verifier: verifier };
  const client = { clientId, clientSecret };
  const token = await requestToken(metadata.token_endpoint, { ...grant, redirect_uri: redirectUri, resource }, client);
  return { token, clientId, revocationUrl: metadata.revocation_endpoint };
}

const say = (text) => (document.querySelector("p").textContent = text);

/** The page shows the outcome, and then has this window close. */
function end(outcome, text) {
  channel.onmessage = ({ data }) => data.close && close();
  channel.postMessage({ outcome });
  say(`${text} You can close this window.`);
}

history.replaceState(null, "", redirectUri); // Takes the code out of the browser's history.
try {
  const request = await askPage({});
  if (request.isOver) end({}, "This sign-in is no longer needed.");
  else if (request.revoke) {
    say("Signing out…");
    await Promise.all(request.revoke.map(revokeToken));
    end({}, "You are signed out.");
  } else if (reply.size) end(await finish(request), "You are signed in.");
  else await start(request);
} catch (error) {
  end({ error: error.message }, error.message);
}
