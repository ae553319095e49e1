// An MCP client: 2026-07-28 where the server speaks it, else the handshake of earlier revisions.

import { tryParse } from "./json.js";
import { mirroredHeaders } from "./param-headers.js";
import { Failure, post } from "./wire.js";

const STATELESS = "2026-07-28";
const NEWEST_HANDSHAKE = "2025-11-25";
const UNSUPPORTED_VERSION = -32022;
const MAX_PAGES = 100;
const SPEC = "io.modelcontextprotocol";
export const INFO = { name: "fastapi-mcp-server-page", version: "1" };
const VIEWS = { [`${SPEC}/ui`]: { mimeTypes: ["text/html;profile=mcp-app"] } };
const CAPABILITIES = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {}, extensions: VIEWS };

export class Client {
  #lastId = 0;
  #session = null;
  hasApprovals = false; // Whether the token is from the app's own `AuthorizationServer`.

  /** `onRefused(status)` hears of each 401 and 403. */
  constructor(url, credentials, onRefused) {
    this.url = url;
    this.credentials = credentials;
    this.onRefused = onRefused;
    this.version = STATELESS;
  }

  get stateless() {
    return this.version === STATELESS;
  }

  /** Resolves to what the server says of itself. `wanted` is a revision to use instead of the newest. */
  async connect(wanted) {
    let versions;
    try {
      const found = await this.request("server/discover");
      versions = found.supportedVersions;
      if (!wanted || wanted === STATELESS)
        return { ...found, info: found._meta?.[`${SPEC}/serverInfo`] ?? {}, versions };
    } catch (error) {
      if (error.code !== UNSUPPORTED_VERSION) throw error;
      versions = error.data.supported;
    }
    this.version = wanted ?? NEWEST_HANDSHAKE;
    const params = { protocolVersion: this.version, capabilities: CAPABILITIES, clientInfo: INFO };
    const { result, headers } = await post(this.build("initialize", params));
    this.version = result.protocolVersion;
    this.#session = headers.get("mcp-session-id");
    await this.send({ method: "notifications/initialized" });
    return { ...result, info: result.serverInfo, versions };
  }

  /** The HTTP request for a method. With `live`, it asks for progress and log messages. */
  build(method, params = {}, { inputSchema, live } = {}) {
    const id = ++this.#lastId;
    const meta = {
      ...(live && { progressToken: id }),
      ...(this.stateless && {
        [`${SPEC}/protocolVersion`]: this.version,
        [`${SPEC}/clientInfo`]: INFO,
        [`${SPEC}/clientCapabilities`]: { ...CAPABILITIES, extensions: { ...VIEWS, [`${SPEC}/tasks`]: {} } },
        ...(live && { [`${SPEC}/logLevel`]: "debug" }),
      }),
    };
    const message = { id, method, params: Object.keys(meta).length ? { ...params, _meta: meta } : params };
    return this.#wrap(message, this.stateless && mirroredHeaders(method, params, inputSchema));
  }

  #wrap(message, mirrors) {
    const headers = {
      "Content-Type": "application/json",
      Accept: "application/json, text/event-stream",
      "MCP-Protocol-Version": this.version,
      ...(this.#session && { "Mcp-Session-Id": this.#session }),
      ...mirrors,
    };
    const { url, credentials, onRefused } = this;
    return { url, credentials, onRefused, headers, body: { jsonrpc: "2.0", ...message } };
  }

  async request(method, params, options) {
    return (await post(this.build(method, params), options)).result;
  }

  /** Resolves to the data of one of the package's own tools, such as `search_tools`. */
  async callTool(name, values) {
    const { isError, structuredContent, content } = await this.request("tools/call", { name, arguments: values });
    if (isError) throw new Failure(content[0].text);
    return structuredContent ?? tryParse(content[0].text);
  }

  /** A notification, or the answer to a request of the server. */
  send(message, options) {
    return post(this.#wrap(message), options);
  }

  /** Adds each page to `entries`, so that what came before a failure is kept. */
  async list(method, field, entries) {
    let cursor;
    for (let page = 0; page < MAX_PAGES; page++) {
      const result = await this.request(method, cursor === undefined ? {} : { cursor });
      for (const entry of result[field]) entries.push(entry);
      cursor = result.nextCursor;
      if (cursor == null) return;
    }
    throw new Failure(`Only the first ${MAX_PAGES} pages of ${method} are shown.`);
  }
}
