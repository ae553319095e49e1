// The raw exchange, and a request as a curl command. Neither shows a credential, so both can be shared.

import { badge, copyButton, fill, h } from "./dom.js";
import { codeView, jsonView } from "./json.js";

const MAX_EXCHANGES = 50; // A task is polled without end. The first request always stays.
const MAX_ARGUMENT = 30_000; // Characters, of up to 4 bytes. Linux refuses an argument of over 128 KiB.

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Each credential header, with the environment variable that stands for its secret. `stdio` reads the same ones. */
export function variablesFor(credentials) {
  return Object.entries(credentials).map(([name, value]) => {
    if (name.toLowerCase() === "authorization" && /^bearer /i.test(value))
      return { name, prefix: "Bearer ", variable: "MCP_TOKEN" };
    return { name, prefix: "", variable: `MCP_HEADER_${name.toUpperCase().replace(/\W/g, "_")}` };
  });
}

function shellHeader({ name, prefix, variable }) {
  return /^[\w-]+$/.test(name) ? `"${name}: ${prefix}$${variable}"` : `${quoted(`${name}: ${prefix}`)}"$${variable}"`;
}

export const shellWord = (text) => (/^[\w./:%-]+$/.test(text) ? text : quoted(text));

export function curl({ url, credentials, headers, body }) {
  const json = JSON.stringify(body);
  const isPiped = json.length > MAX_ARGUMENT; // The shell's own `printf` has no such limit.
  return [
    `${isPiped ? `printf %s ${quoted(json)} | ` : ""}curl -N ${shellWord(url)}`,
    ...variablesFor(credentials).map((header) => `-H ${shellHeader(header)}`),
    // curl drops a header that has nothing after its colon, and sends an empty one for a semicolon.
    ...Object.entries(headers).map(([name, value]) => `-H ${quoted(value ? `${name}: ${value}` : `${name};`)}`),
    isPiped ? "--data-binary @-" : `--data-raw ${quoted(json)}`,
  ].join(" \\\n  ");
}

export class Transcript {
  node = h(".stack");
  #entries = new Map();

  /** Adds an exchange, or shows what is new in it. */
  record(exchange) {
    if (!this.#entries.has(exchange)) {
      this.#entries.set(exchange, entry(exchange, this.#entries.size === 0));
      this.node.append(this.#entries.get(exchange).node);
    }
    this.#entries.get(exchange).update();
    if (this.#entries.size > MAX_EXCHANGES) {
      const [, [second, { node }]] = this.#entries;
      node.remove();
      this.#entries.delete(second);
    }
  }
}

function entry(exchange, open) {
  const { request } = exchange;
  const status = h("span");
  const response = h(".stack");
  const node = h(
    "details.exchange",
    { open, ontoggle: update },
    h("summary", h("code", request.body.method ?? "answer"), status),
  );
  const views = new WeakMap();
  const viewOf = (message) => {
    if (typeof message !== "object") return codeView(String(message));
    return views.get(message) ?? views.set(message, jsonView(message)).get(message);
  };

  function update() {
    fill(status, exchange.status && badge(String(exchange.status), exchange.status < 300 ? "good" : "bad"));
    if (!node.open) return;
    if (!response.parentNode) {
      const hidden = variablesFor(request.credentials).map(({ name, prefix }) => [name, `${prefix}••••••`]);
      node.append(
        h(
          ".stack",
          h(
            ".bar",
            h("h4", "Request"),
            copyButton("Copy as curl", () => curl(request)),
          ),
          head(`POST ${request.url}`, [...hidden, ...Object.entries(request.headers)]),
          jsonView(request.body),
          response,
        ),
      );
    }
    fill(
      response,
      exchange.status && [
        h("h4", "Response"),
        head(`HTTP ${exchange.status}`, [...exchange.headers]),
        exchange.dropped > 0 && h("p.muted", `${exchange.dropped} earlier messages are not shown.`),
        exchange.received.map(viewOf),
      ],
    );
  }

  return { node, update };
}

function head(line, headers) {
  return h(
    "pre.head",
    h("strong", line),
    headers.map(([name, value]) => ["\n", h("span.key", `${name}: `), value]),
  );
}
