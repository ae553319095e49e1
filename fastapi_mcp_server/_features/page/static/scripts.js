// With `McpRouter(scripts=True)`, a tool's form can become a line of a script.

import { isObject } from "./json.js";

const [READING, WRITING] = ["run_read_only_script", "run_script"];
const CONSTANTS = { true: "True", false: "False", null: "None" };

export const isScriptTool = ({ kind, label }) => kind === "tool" && [READING, WRITING].includes(label);

/** The listed tool whose scripts may call `item`, if there is one. */
export function scriptToolFor(item, page) {
  const { readOnlyHint, destructiveHint } = item.entry.annotations ?? {};
  const isForModels = item.entry._meta?.ui?.visibility?.includes("model") ?? true;
  if (item.kind !== "tool" || isScriptTool(item) || !isForModels || (destructiveHint && !readOnlyHint)) return;
  return page.findTool(readOnlyHint ? READING : WRITING);
}

export const scriptLine = ({ name, arguments: values }) =>
  `await call(${python(name)}${Object.keys(values).length ? `, ${python(values)}` : ""})`;

function python(value) {
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (isObject(value)) {
    const members = Object.entries(value).map(([key, member]) => `${python(key)}: ${python(member)}`);
    return `{${members.join(", ")}}`;
  }
  const json = JSON.stringify(value);
  return CONSTANTS[json] ?? json;
}
