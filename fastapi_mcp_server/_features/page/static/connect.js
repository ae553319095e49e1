// The dialog with each host's configuration for this endpoint. Secrets appear as variables, never as values.

import { keyHeaders } from "./authorize.js";
import { h, openDialog, prose, tabs } from "./dom.js";
import { codeView, jsonView } from "./json.js";
import { shellWord, variablesFor } from "./transcript.js";

const HOSTS = {
  "Claude Code": ({ name, url, secrets }) => [
    "Run this in a terminal.",
    codeView(
      [
        `claude mcp add --transport http ${name} ${shellWord(url)}`,
        // In single quotes, so that Claude Code stores the variable's name, and not the secret.
        ...secrets.map((s) => `--header ${shellWord(`${s.name}: ${s.prefix}\${${s.variable}}`)}`),
      ].join(" \\\n  "),
    ),
  ],
  "Claude, ChatGPT": ({ url }) => [
    "Add a custom connector with this address. These hosts call from their own servers, so it must be public, and they log in with OAuth.",
    codeView(url),
  ],
  Cursor: ({ name, url, secrets }) => [
    "Put this in `.cursor/mcp.json`.",
    jsonView({ mcpServers: { [name]: { url, headers: headersOf(secrets, (variable) => `\${env:${variable}}`) } } }),
  ],
  "VS Code": ({ name, url, secrets }) => [
    "Put this in `.vscode/mcp.json`.",
    jsonView({
      servers: { [name]: { type: "http", url, headers: headersOf(secrets, (variable) => `\${input:${variable}}`) } },
      inputs: secrets.length
        ? secrets.map((s) => ({
            type: "promptString",
            id: s.variable,
            description: `${s.prefix ? "Token" : s.name} for ${name}`,
            password: true,
          }))
        : undefined,
    }),
  ],
  Codex: ({ name, url, secrets }) => {
    const others = secrets.filter(({ prefix }) => !prefix).map((s) => `"${s.name}" = "${s.variable}"`);
    const lines = [
      `[mcp_servers.${name}]`,
      `url = ${JSON.stringify(url)}`,
      ...secrets.filter(({ prefix }) => prefix).map(({ variable }) => `bearer_token_env_var = "${variable}"`),
      ...(others.length ? [`env_http_headers = { ${others.join(", ")} }`] : []),
      "required = true",
    ];
    return ["Put this in `~/.codex/config.toml`.", codeView(lines.join("\n"))];
  },
  "Gemini CLI": ({ name, url, secrets }) => [
    "Put this in `~/.gemini/settings.json`.",
    jsonView({
      mcpServers: { [name]: { type: "http", url, headers: headersOf(secrets, (variable) => `\${${variable}}`) } },
    }),
  ],
  opencode: ({ name, url, secrets }) => [
    "Put this in `~/.config/opencode/opencode.json`.",
    jsonView({
      mcp: { [name]: { type: "remote", url, headers: headersOf(secrets, (variable) => `{env:${variable}}`) } },
    }),
  ],
};

function headersOf(secrets, refer) {
  if (!secrets.length) return undefined;
  return Object.fromEntries(secrets.map(({ name, prefix, variable }) => [name, prefix + refer(variable)]));
}

/** The headers that a host must send: those that work in the page, or else those that the server declares. */
function neededHeaders(access, credentials, isRefused) {
  const keys = Object.fromEntries(keyHeaders(access).map((name) => [name, ""]));
  const authorizations = access.schemes
    .filter(({ type }) => type !== "apiKey")
    .map(({ scheme }) => (/^basic$/i.test(scheme) ? "Basic " : "Bearer "));
  const [authorization = isRefused && !keyHeaders(access).length ? "Bearer " : null] = authorizations;
  const declared = { ...keys, ...(authorization && { Authorization: authorization }) };
  const needed = { ...(Object.keys(credentials).length && !isRefused ? credentials : declared) };
  // A host finds the issuer in the OAuth metadata, and logs in by itself.
  if (access.protectedResource) delete needed.Authorization;
  return needed;
}

/** `isRefused` is true while the endpoint answers the page with a 401 or 403. */
export function openConnect({ serverName, url, access, credentials, isRefused }) {
  const words = (text) =>
    text
      ?.toLowerCase()
      .match(/[a-z0-9_]+/g)
      ?.join("-");
  const name = words(serverName ?? access.name) ?? words(location.hostname);
  const secrets = variablesFor(neededHeaders(access, credentials, isRefused));
  const panels = Object.entries(HOSTS).map(([host, describe]) => {
    const [advice, code] = describe({ name, url, secrets });
    return [host, h(".stack", prose(advice), code)];
  });
  const hosts = tabs("Hosts", Object.fromEntries(panels));
  const notes = [
    access.protectedResource && "The host signs you in with OAuth when it first connects.",
    secrets.length > 0 &&
      `The server needs credentials. Supply ${secrets.map((s) => `\`${s.variable}\``).join(" and ")} yourself.`,
  ];
  openDialog("Connect a host", h(".fields", hosts.list, hosts.bodies, notes.map(prose)));
}
