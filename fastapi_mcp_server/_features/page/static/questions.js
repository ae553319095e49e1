// What a server asks in the middle of a call. The person at the page also stands in for the model and the host.

import { messagesView } from "./content.js";
import { button, h, link } from "./dom.js";
import { buildForm } from "./form.js";
import { Failure } from "./wire.js";

const VIEWS = { "elicitation/create": elicitation, "sampling/createMessage": sampling, "roots/list": roots };

/** Shows the question in `container` until it is answered or `signal` aborts. Resolves to the answer. */
export function ask(container, { method, params = {}, hasLink }, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    if (!Object.hasOwn(VIEWS, method)) throw new Failure(`The page cannot answer ${method}.`);
    const node = VIEWS[method](params, (answer) => (node.remove(), resolve(answer)), hasLink);
    signal.addEventListener("abort", () => (node.remove(), reject(signal.reason)), { once: true });
    container.append(node);
    // On the question, not on a button, so that a key pressed for something else cannot answer it.
    if (container.children.length === 1) node.focus();
  });
}

function card(title, submit, body, ...actions) {
  const onsubmit = (event) => (event.preventDefault(), submit());
  return h(
    "form.question",
    { "aria-label": title, tabindex: -1, onsubmit },
    h("h3", title),
    body,
    h(".actions", actions),
  );
}

function elicitation(params, answer, hasLink) {
  const message = h("p.message", params.message);
  const refusals = [
    button("", () => answer({ action: "decline" }), "Decline"),
    button(".quiet", () => answer({ action: "cancel" }), hasLink ? "Approve by link" : "Dismiss"),
  ];
  if (params.mode === "url") {
    const address = h("p", link(params.url, h("code", params.url)));
    const next = h("button.primary", "Continue");
    const note = h("p.muted", "Open the link, finish there, then continue.");
    return card(
      "The server asks you to visit a page",
      () => answer({ action: "accept" }),
      [message, address, note],
      next,
      refusals,
    );
  }
  const schema = params.requestedSchema;
  const form = buildForm(schema, { titles: true });
  const defaults = Object.entries(schema.properties ?? {}).map(([name, field]) => [name, field.default]);
  form.write(Object.fromEntries(defaults.filter(([, value]) => value != null && value !== "")));
  const accept = () => answer({ action: "accept", content: form.read() });
  return card("The server asks", accept, [message, form.node], h("button.primary", "Answer"), refusals);
}

function sampling(params, answer) {
  const reply = h("textarea", {
    rows: 3,
    required: true,
    "aria-label": "The model's reply",
    placeholder: "Write the model's reply",
  });
  const system = params.systemPrompt ? [{ role: "system", content: { type: "text", text: params.systemPrompt } }] : [];
  const send = () =>
    answer({ role: "assistant", content: { type: "text", text: reply.value }, model: "human", stopReason: "endTurn" });
  return card(
    "The server asks the model",
    send,
    [messagesView([...system, ...params.messages]), reply],
    h("button.primary", "Answer"),
  );
}

function roots(params, answer) {
  const lines = h("textarea", {
    rows: 2,
    "aria-label": "Roots, one on each line",
    placeholder: "file:///path/to/project",
  });
  const send = () =>
    answer({
      roots: lines.value
        .split("\n")
        .map((line) => ({ uri: line.trim() }))
        .filter(({ uri }) => uri),
    });
  return card("The server asks which folders are open", send, lines, h("button.primary", "Answer"));
}
