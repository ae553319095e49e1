// The ways to sign in that the server declares, each as a form that ends with an `Authorization` header.

import { fill, h, prose } from "./dom.js";
import { inWindow, LOGIN_URL } from "./login-window.js";
import { basic, discover, requestToken, revokeToken } from "./oauth.js";

const CLOSED = "The sign-in window seems to be closed. If it is, press Sign in for a new one.";
const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
const issued = new Set(); // The tokens of this tab that their issuer can revoke.
const lastTime = new Map(); // By form, the scopes and the client of its last sign-in.

/**
 * `access` is the server's access.json. Of `scopes`, a call lacked those in `wanted`, and tools name those in `known`.
 * `done(header, userName)` gets the result, unless `signal` has aborted.
 */
export function signInForms({ schemes, protectedResource }, scopes, signal, done) {
  const ways = [];
  if (protectedResource) {
    const { resource, authorization_servers: issuers, scopes: declared } = protectedResource;
    const texts = Object.fromEntries(declared.map((name) => [name, ""]));
    for (const issuer of issuers) ways.push(codeFlow(issuer, { issuer, resource }, texts, signal));
  }
  for (const { flows = {}, scheme, openIdConnectUrl: metadataUrl } of schemes) {
    const { password, authorizationCode: code } = flows;
    if (password) ways.push(passwordFlow(password.tokenUrl, password.scopes ?? {}));
    if (code) {
      const endpoints = { authorization_endpoint: code.authorizationUrl, token_endpoint: code.tokenUrl };
      ways.push(codeFlow(code.authorizationUrl, { endpoints }, code.scopes ?? {}, signal));
    }
    if (metadataUrl) ways.push(codeFlow(metadataUrl, { metadataUrl }, { openid: "" }, signal));
    if (scheme?.toLowerCase() === "basic") ways.push(basicAuthentication());
  }
  return ways.map((way) => formOf(way, scopes, signal, done));
}

/** Revokes the tokens that the page got by the code flow. Its policy lets only a window reach another origin. */
export async function revokeTokens() {
  const revoke = [...issued];
  lastTime.clear();
  if (revoke.every(({ url }) => isOwnOrigin(url))) await Promise.all(revoke.map(revokeToken));
  else {
    const closed = Promise.withResolvers();
    const onClosed = () => closed.reject(new Error("The window was closed."));
    await Promise.race([inWindow({ revoke }, { onClosed }), closed.promise]);
  }
  for (const token of revoke) issued.delete(token);
}

export const hasTokens = () => issued.size > 0;
const isOwnOrigin = (url) => new URL(url, location).origin === location.origin;

function formOf({ title, fields, declared, supported, client, signIn }, scopes, signal, done) {
  const last = lastTime.get(title) ?? {};
  const problem = h("p.notice", { role: "alert", hidden: true });
  const waiting = h("span.muted", { "aria-live": "polite" });
  let attempts = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const data = new FormData(event.target);
    const values = { ...Object.fromEntries(data), scope: data.getAll("scope").join(" ").trim() };
    const attempt = ++attempts;
    const say = (text, isProblem) => {
      if (attempt !== attempts) return;
      fill(waiting, !isProblem && text);
      fill(problem, isProblem && text).hidden = !isProblem;
    };
    say("Signing in…");
    try {
      const { header, registered } = await signIn({ ...values, clientId: values.clientId || last.registered }, say);
      if (signal.aborted) return;
      const { clientId, clientSecret, scope } = values;
      lastTime.set(title, { clientId, clientSecret, registered: !clientId && registered, scopes: scope.split(/\s+/) });
      done(header, values.username);
    } catch (error) {
      delete last.registered; // The issuer may have dropped the page's registration.
      say(error.message, true);
    }
  }

  const ticked = [...(last.scopes ?? Object.keys(declared ?? {})), ...scopes.wanted];
  return h(
    "form.fields.sign-in",
    { "aria-label": title, onsubmit },
    h("h3", title),
    fields,
    declared && scopeBoxes(declared, ticked, scopes.known, supported),
    client && clientFields(client, last),
    problem,
    h(".actions", h("button.primary", "Sign in"), waiting),
  );
}

/** `declared` has each scope's description, and `supported` resolves to more names. */
function scopeBoxes(declared, ticked, known, supported) {
  const [shown, boxes] = [new Set(["", "offline_access"]), h(".scopes")]; // The page does not refresh tokens.
  const other = h("input", { name: "scope", "aria-label": "Other scopes", placeholder: "Other scopes", ...PLAIN });
  const node = h(".field", { role: "group", "aria-label": "Scopes" }, h("span.name", "Scopes"), boxes, other);

  function add(names) {
    for (const name of names) {
      if (shown.has(name)) continue;
      shown.add(name);
      const box = h("input", { type: "checkbox", name: "scope", value: name, checked: ticked.includes(name) });
      boxes.append(h("label", box, h("code", name), h("span.muted", Object.hasOwn(declared, name) && declared[name])));
    }
  }

  add([...Object.keys(declared), ...ticked, ...known]);
  supported?.then(add, () => {}); // Signing in says what is wrong with the issuer.
  node.hidden = !supported && !boxes.firstChild;
  return node;
}

function input(label, name, attributes) {
  const field = h("input", { name, ...PLAIN, ...attributes });
  return h("label.field", h("span.name", label), field);
}

const account = () => [
  input("User name", "username", { required: true, autocomplete: "username" }),
  input("Password", "password", { type: "password", autocomplete: "current-password" }),
];

function clientFields({ isRequired, advice }, { clientId, clientSecret }) {
  const fields = [
    input("Client ID", "clientId", { required: isRequired, value: clientId }),
    input("Client secret", "clientSecret", { type: "password", value: clientSecret }),
  ];
  return h("details", { open: isRequired }, h("summary", "OAuth client"), h(".fields", fields, prose(advice)));
}

function basicAuthentication() {
  const signIn = ({ username, password }) => ({ header: basic(username, password) });
  return { title: "HTTP Basic", fields: account(), signIn };
}

function passwordFlow(tokenUrl, declared) {
  async function signIn({ username, password, scope, ...client }) {
    const token = await requestToken(tokenUrl, { grant_type: "password", username, password, scope }, client);
    return { header: `Bearer ${token}` };
  }

  return { title: `With a password, at ${tokenUrl}`, fields: account(), declared, client: {}, signIn };
}

function codeFlow(address, server, declared, signal) {
  const canRegister = !server.endpoints;
  const advice = `The client needs the redirect URI \`${LOGIN_URL}\`.${canRegister ? " Without an ID, the page registers itself." : ""}`;
  const metadata = server.issuer && isOwnOrigin(server.issuer) ? discover(server.issuer) : Promise.resolve({});

  async function signIn(values, say) {
    say("Waiting for the sign-in window…");
    const outcome = await inWindow({ ...server, ...values }, { signal, onClosed: () => say(CLOSED, true) });
    const { token, clientId, revocationUrl: url } = outcome;
    if (url) issued.add({ url, token, clientId, clientSecret: values.clientSecret });
    return { header: `Bearer ${token}`, registered: clientId };
  }

  return {
    title: `In a new window, at ${new URL(address, location).host}`,
    declared,
    supported: metadata.then((found) => found.scopes_supported ?? []),
    client: { isRequired: !canRegister, advice },
    signIn,
  };
}
