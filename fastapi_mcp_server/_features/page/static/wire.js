// One POST to the endpoint, and the messages that come back as JSON or as an event stream.

import { tryParse } from "./json.js";

const MAX_RECORDED = 200; // Messages kept of one reply. A long call can report progress without end.

/** Anything that keeps a request from its result. `status` is HTTP's, `code` JSON-RPC's, and `canceled` the label of a cancel. */
export class Failure extends Error {
  constructor(message, details = {}) {
    super(message);
    Object.assign(this, details);
  }
}

/** Resolves to the exchange, with the `result` of a request. `watcher` sees it grow; `onMessage` gets the rest. */
export async function post(request, { signal, watcher, onMessage } = {}) {
  const exchange = { request, received: [], dropped: 0, status: null, headers: new Headers() };
  watcher?.(exchange);
  let final;
  try {
    const response = await fetch(request.url, {
      method: "POST",
      headers: { ...request.credentials, ...request.headers },
      body: JSON.stringify(request.body),
      redirect: "manual", // Following one could hand the credentials to another site.
      signal,
    });
    if (response.type === "opaqueredirect")
      throw new Failure("The endpoint answered with a redirect.", { redirected: true });
    Object.assign(exchange, { status: response.status, headers: response.headers });
    watcher?.(exchange);
    for await (const text of bodies(response)) {
      const message = tryParse(text) ?? text;
      if (exchange.received.push(message) > MAX_RECORDED) {
        exchange.received.shift();
        exchange.dropped++;
      }
      watcher?.(exchange);
      if (message.method) onMessage?.(message);
      else final = message;
    }
  } catch (error) {
    if (signal?.aborted || error instanceof Failure) throw error;
    if (final === undefined) throw new Failure(error.message, { disconnected: true });
  }
  const { status, headers } = exchange;
  const refused = [status, final?.error?.code].find((code) => code === 401 || code === 403);
  if (refused) request.onRefused?.(refused);
  if (final?.jsonrpc && final.error) throw failureOf(final.error, { status, headers });
  if (status >= 300) throw new Failure(refusal(final) || `HTTP ${status}`, { status, headers });
  if (request.body.method && "id" in request.body && !final?.result) {
    throw new Failure("The reply ended without a result.", { disconnected: true });
  }
  return Object.assign(exchange, { result: final?.result });
}

export const failureOf = ({ message, code, data }, http) => new Failure(message, { code, data, ...http });

function refusal(body) {
  const detail = body?.detail ?? body ?? "";
  return (typeof detail === "string" ? detail : JSON.stringify(detail)).slice(0, 2000);
}

async function* bodies(response) {
  if (!response.headers.get("content-type")?.startsWith("text/event-stream")) {
    const text = await response.text();
    if (text) yield text;
    return;
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let data = [];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines.map((text) => text.replace(/\r$/, ""))) {
      if (line.startsWith("data:")) data.push(line.slice(5).replace(/^ /, ""));
      else if (!line) {
        if (data.some(Boolean)) yield data.join("\n");
        data = [];
      }
    }
  }
}
