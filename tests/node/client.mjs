// Drives tests/official_clients/app.py with the official TypeScript client, and prints what it saw as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const seen = { errors: [], progress: [] };
const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]));
const client = new Client({ name: "typescript", version: "1" });
client.onerror = (error) => seen.errors.push(String(error));
await client.connect(transport);

const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);

seen.server = client.getServerVersion();
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.book = (await call("book", { title: "Émile" })).structuredContent;
seen.failed = (await call("book", { title: "" })).isError;
seen.cover = (await call("cover")).content[0].mimeType;
seen.resources = (await client.listResources()).resources.map((resource) => resource.uri);
seen.templates = (await client.listResourceTemplates()).resourceTemplates.map((template) => template.uriTemplate);
seen.page = (await client.readResource({ uri: "books://title/%C3%89mile" })).contents[0].text;
seen.missing = await client.readResource({ uri: "books://nothing" }).catch((error) => error.code);
seen.prompts = (await client.listPrompts()).prompts.map((prompt) => prompt.name);
seen.prompt = (await client.getPrompt({ name: "review", arguments: { tone: "kind" } })).messages[0].content.text;
const ref = { type: "ref/prompt", name: "review" };
seen.completion = (await client.complete({ ref, argument: { name: "tone", value: "k" } })).completion.values;

// `wait` never ends, so its progress can only have arrived while it ran.
const abort = new AbortController();
const onprogress = (report) => {
  seen.progress.push(report.progress);
  abort.abort("Enough.");
};
seen.aborted = await call("wait", { key: "ts" }, { signal: abort.signal, onprogress }).catch(() => true);
seen.ending = (await call("ending", { key: "ts" })).content[0].text;

await client.ping();
await transport.terminateSession();
console.log(JSON.stringify(seen));
await client.close();
