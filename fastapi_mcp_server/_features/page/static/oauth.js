// Requests to an OAuth server, shared by the page and the sign-in window.

import { toBase64 } from "./json.js";

const TIMEOUT = 30_000; // Milliseconds.

export const basic = (user, password) => `Basic ${toBase64(new TextEncoder().encode(`${user}:${password}`))}`;

/** Resolves to the reply's JSON. A refusal becomes an error with the server's own reason. */
export async function fetchJson(url, options) {
  let response;
  try {
    // Following a redirect could hand a password or a code to another site.
    const redirect = options ? "error" : "follow";
    response = await fetch(url, { ...options, redirect, signal: AbortSignal.timeout(TIMEOUT) });
  } catch {
    throw new Error(`There is no answer from ${url}. If it is running, it must allow ${location.origin} by CORS.`);
  }
  const body = await response.json().catch(() => null);
  if (response.ok && (body || options)) return body ?? {}; // A revocation's reply can be empty.
  const reason = body?.error_description ?? body?.detail ?? body?.error ?? `${url} answered HTTP ${response.status}.`;
  throw new Error(typeof reason === "string" ? reason : JSON.stringify(reason));
}

/** The issuer's metadata, from the addresses that MCP tells clients to try. */
export async function discover(issuer) {
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, "");
  const urls = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  let failure;
  for (const url of urls) {
    const metadata = await fetchJson(url).catch((error) => void (failure = error));
    if (metadata?.issuer === issuer) return metadata;
    if (metadata) failure = new Error(`${url} describes the issuer ${metadata.issuer}, not ${issuer}.`);
  }
  throw failure;
}

/** Empty `fields` are left out. */
function postForm(url, fields, { clientId, clientSecret }) {
  const headers = clientSecret ? { Authorization: basic(...[clientId, clientSecret].map(encodeURIComponent)) } : {};
  return fetchJson(url, { method: "POST", headers, body: formOf({ ...fields, client_id: clientId }) });
}

/** Resolves to an access token. */
export async function requestToken(url, fields, client) {
  const { access_token: token } = await postForm(url, fields, client);
  if (typeof token !== "string") throw new Error(`The reply of ${url} has no access_token.`);
  return token;
}

export const revokeToken = ({ url, token, ...client }) => postForm(url, { token }, client);

export const formOf = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
