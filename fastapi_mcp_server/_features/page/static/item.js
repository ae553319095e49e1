// One entry of the catalog: what it is, its form, and the outcome of calling it.

import { AppPanel } from "./app-panel.js";
import { badge, button, copyButton, h, icon, prose, tabs } from "./dom.js";
import { buildForm } from "./form.js";
import { jsonControl } from "./inputs.js";
import { jsonView, pretty } from "./json.js";
import { RunPanel } from "./run.js";
import { schemaView } from "./schema.js";
import { isScriptTool, scriptLine, scriptToolFor } from "./scripts.js";
import { skillBody } from "./skill.js";
import { curl } from "./transcript.js";
import { upload, UPLOAD_TOOL } from "./uploads.js";

// For each hint, the badge when it is true and when it is false. One that is not given shows nothing.
const HINTS = {
  readOnlyHint: [
    ["read-only", "good"],
    ["writes", "warn"],
  ],
  destructiveHint: [["destructive", "bad"], ["not destructive"]],
  idempotentHint: [["idempotent"], ["not idempotent"]],
  openWorldHint: [["open world"], ["closed world"]],
};

export function badgesOf({ entry, scopes, tags }) {
  const ui = entry._meta?.ui;
  const hints = Object.entries(HINTS).filter(([hint]) => typeof entry.annotations?.[hint] === "boolean");
  return [
    hints.map(([hint, [yes, no]]) => badge(...(entry.annotations[hint] ? yes : no))),
    ui?.resourceUri && badge("view", "resource"),
    ui?.visibility?.length === 1 && badge(`${ui.visibility[0]} only`),
    entry.mimeType && badge(entry.mimeType, "mono"),
    scopes.map((scope) => h("span.badge.mono", { title: "A scope that this needs" }, icon("lock"), scope)),
    tags.map((tag) => badge(`#${tag}`)),
  ];
}

/**
 * `page` is that of main.js. The view has a `node`, and can have `select(part)`,
 * `isRunning()`, `read()` and `write(values)` for its arguments, `leave()` and `enter()` for when another view is shown
 * and then this one again, and `close()`.
 */
export function itemView(item, page) {
  const body = (item.kind === "skill" ? skillBody : callBody)(item, page);
  const intro = h(
    "header.intro",
    h(".eyebrow", h(`span.kind.${item.tone}`, icon(item.kind), item.kind), item.title && h("span", item.title)),
    h("h1.mono", { tabindex: -1 }, item.label),
    prose(item.description),
    h(".badges", badgesOf(item)),
  );
  return { ...body, node: h("article", intro, body.node), entry: pretty(item.entry) };
}

function callBody(item, page) {
  const { outputSchema, _meta: meta } = item.entry;
  const app = item.kind === "tool" && meta?.ui?.resourceUri ? new AppPanel(item.entry, page) : null;
  const panel = new RunPanel(item.verb, page.authorize, app?.node);

  function run(call) {
    const outcome = panel.run(page.client, call);
    app?.show(call.params.arguments, outcome);
    return outcome;
  }

  const returns =
    outputSchema &&
    h(
      "section.card",
      { "aria-label": "Returns" },
      h("header", h("h2", "Returns")),
      h(".body", schemaView(outputSchema) ?? jsonView(outputSchema)),
    );
  const definition = h("details.definition", h("summary", "Definition, as hosts get it"), jsonView(item.entry));
  const card = argumentsCard(item, page, run);
  return {
    ...card,
    node: h(".columns", card.node, h(".column", app?.node, panel.node, returns, definition)),
    isRunning: () => panel.running,
    leave: () => app?.close(), // A frame loses its document when it is taken off the page.
    enter: () => app?.reopen(),
    close() {
      panel.cancel();
      app?.close();
    },
  };
}

function argumentsCard(item, page, run) {
  const form = buildForm(item.schema, {
    suggest: item.ref && page.server.capabilities.completions && suggest,
    upload: page.findTool(UPLOAD_TOOL) && ((file) => upload(page.client, file)),
    isCode: isScriptTool(item),
  });
  const json = jsonControl({ objectOnly: true, "aria-label": "Arguments as JSON" });
  const none = () => h("p.muted", "This takes no arguments.");
  // A disabled field set is left out of validation, so only the editor in use can hold up a call.
  const blank = Object.assign(none(), { hidden: !form.isBlank() });
  const sets = {
    Form: h("fieldset", blank, form.node),
    JSON: h("fieldset", { disabled: true }, json.node),
  };
  let editor = form;
  let untouched;

  const views = tabs("Ways to give the arguments", { ...sets, Schema: schemaView(item.schema) ?? none() }, (label) => {
    const next = { Form: form, JSON: json }[label] ?? editor;
    if (editor === json && label !== "JSON" && !json.input.reportValidity()) return false;
    if (next === editor) return true;
    // The JSON keeps its own layout unless the form was changed.
    if (next === form) form.write(json.read());
    else if (pretty(form.read()) !== untouched) json.write(form.read());
    untouched = pretty(form.read());
    blank.hidden = !form.isBlank();
    editor = next;
    for (const [name, set] of Object.entries(sets)) set.disabled = name !== label;
    return true;
  });

  async function suggest(name, value) {
    const params = { ref: item.ref, argument: { name, value }, context: { arguments: form.read() } };
    // Suggestions are a courtesy. The call itself will explain whatever is wrong.
    return page.client.request("completion/complete", params).then(
      ({ completion }) => completion.values,
      () => [],
    );
  }

  function call() {
    views.select(editor === form ? "Form" : "JSON");
    const values = editor.read() ?? {}; // Reading also checks the unions.
    return node.reportValidity() ? item.call(values) : null;
  }

  async function onsubmit(event) {
    event.preventDefault();
    const wanted = !submit.ariaDisabled && call();
    if (!wanted) return;
    submit.ariaDisabled = "true";
    await run(wanted);
    submit.ariaDisabled = null;
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }

  function asCurl() {
    const wanted = call();
    return wanted && curl(page.client.build(wanted.method, wanted.params, wanted));
  }

  function addToScript() {
    const wanted = call();
    if (!wanted) return;
    const script = page.viewOf(scriptTool);
    script.write({ code: [script.read()?.code?.trimEnd(), scriptLine(wanted.params)].filter(Boolean).join("\n") });
    location.hash = scriptTool.hash;
  }

  const scriptTool = scriptToolFor(item, page);
  const toScript = scriptTool && button(".quiet.small", addToScript, icon("plus"), "Add to a script");
  const submit = h("button.primary", { title: "Ctrl+Enter" }, icon("play"), item.verb);
  const node = h(
    "form.card",
    { "aria-label": "Arguments", novalidate: true, onsubmit, onkeydown },
    h("header", h("h2", "Arguments"), views.list),
    h(".body", views.bodies),
    h("footer", submit, h(".actions", toScript, copyButton("Copy as curl", asCurl))),
  );

  function write(values) {
    editor.write(values);
    blank.hidden = !form.isBlank();
  }

  return { node, read: () => editor.read(), write };
}
