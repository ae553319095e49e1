// The card that shows a tool's view, with what the view asks of its host and every message between the two.

import { AppBridge } from "./app-bridge.js";
import { perform } from "./call.js";
import { messagesView, resultView } from "./content.js";
import { badge, button, fill, h, isDark, link, prose, tabs } from "./dom.js";
import { asText, codeView, fromBase64, jsonView } from "./json.js";
import { problemView } from "./problems.js";
import { ask } from "./questions.js";
import { Failure } from "./wire.js";

const MAX_MESSAGES = 200;
const MAX_NOTICES = 5;
const MAX_HEIGHT = 2000; // Pixels.
const INVALID_PARAMS = -32602;
const WAITING = "The view gets the call once it has sent `ui/initialize`, and then `ui/notifications/initialized`.";
const MODES = ["inline", "fullscreen"];
const CONTENT = { text: {}, image: {}, audio: {}, resource: {}, resourceLink: {} };
const CAPABILITIES = {
  serverTools: {},
  serverResources: {},
  openLinks: {},
  downloadFile: {},
  logging: {},
  message: CONTENT,
  updateModelContext: { ...CONTENT, structuredContent: {} },
};

export class AppPanel {
  #stage = h(".stage");
  #questions = h(".stack");
  #notices = h(".stack");
  #messages = h("div");
  #policy = h("div");
  #exit = button(".small", () => this.#setMode("inline"), "Exit full screen");
  #mode = "inline";
  #bridge = null;
  #calls = null;
  #lastCall = null;

  /** `page` has the current `client`, `findTool(name)` and `authorize()`. */
  constructor(tool, page) {
    this.tool = tool;
    this.page = page;
    const views = tabs("Parts of the view", {
      View: h(".stack", this.#stage, this.#questions, this.#notices),
      Messages: this.#messages,
      Policy: this.#policy,
    });
    this.#exit.hidden = true;
    this.node = h(
      "section.card.app",
      { "aria-label": "View", hidden: true },
      h("header", views.list, h("code.muted", tool._meta.ui.resourceUri), this.#exit),
      h(".body", views.bodies),
    );
  }

  /** Draws the view anew for a call. `outcome` resolves to the call's result, or to nothing if there is none. */
  async show(input, outcome) {
    this.close();
    this.#lastCall = [input, outcome];
    const { signal } = (this.#calls = new AbortController());
    for (const part of [this.#notices, this.#messages]) fill(part);
    this.node.hidden = false;
    let view;
    try {
      // Read for every call, so that an author sees each edit.
      const uri = this.tool._meta.ui.resourceUri;
      [view] = (await this.page.client.request("resources/read", { uri }, { signal })).contents;
    } catch (error) {
      if (!signal.aborted) fill(this.#notices, problemView(error, this.page.authorize));
      return;
    }
    const settings = view._meta?.ui ?? {};
    const bridge = (this.#bridge = new AppBridge(
      view.text ?? new TextDecoder().decode(fromBase64(view.blob)),
      settings,
      {
        capabilities: CAPABILITIES,
        context: () => this.#context(),
        handlers: this.#handlers(signal),
        record: (...message) => signal.aborted || this.#record(...message),
      },
    ));
    bridge.frame.classList.toggle("bordered", settings.prefersBorder === true);
    this.#stage.append(bridge.frame);
    const waiting = this.#notices.appendChild(prose(WAITING));
    bridge.ready.then(() => waiting.remove());
    fill(this.#policy, codeView(bridge.policy.replaceAll("; ", ";\n")));
    document.addEventListener("themechange", () => this.#contextChanged(), { signal });
    bridge.notify("tool-input", { arguments: input });
    const result = await outcome;
    if (result) bridge.notify("tool-result", result);
    else bridge.notify("tool-cancelled", { reason: "The call was canceled, or it failed." });
  }

  /** Draws the view for the last call, without repeating the call. */
  reopen() {
    if (this.#lastCall) this.show(...this.#lastCall);
  }

  close() {
    this.#calls?.abort();
    this.#bridge?.close();
    this.#bridge = null;
    this.#setMode("inline");
    this.node.hidden = true;
  }

  #context() {
    const { locale, timeZone } = Intl.DateTimeFormat().resolvedOptions();
    const { clientWidth: width, clientHeight: height } = this.#stage;
    return {
      toolInfo: { tool: this.tool },
      theme: isDark() ? "dark" : "light",
      displayMode: this.#mode,
      availableDisplayModes: MODES,
      containerDimensions: this.#mode === "inline" ? { width, maxHeight: MAX_HEIGHT } : { width, height },
      locale,
      timeZone,
      platform: "web",
    };
  }

  #contextChanged() {
    this.#bridge?.notify("host-context-changed", this.#context());
  }

  #setMode(mode) {
    if (MODES.includes(mode) && mode !== this.#mode) {
      this.#mode = mode;
      this.node.classList.toggle("fullscreen", mode === "fullscreen");
      this.#exit.hidden = mode === "inline";
      this.#contextChanged();
    }
    return { mode: this.#mode };
  }

  #handlers(signal) {
    const relay = (method) => (params) => this.page.client.request(method, { cursor: params.cursor }, { signal });
    const observer = { ask: (question, asked) => ask(this.#questions, question, asked) };
    const call = (wanted) => perform(this.page.client, wanted, observer, signal);
    return {
      "tools/call": ({ name, arguments: values = {} }) => call(this.#toolForView(name).call(values)),
      "resources/read": ({ uri }) => call({ method: "resources/read", params: { uri } }),
      "resources/list": relay("resources/list"),
      "resources/templates/list": relay("resources/templates/list"),
      "ui/request-display-mode": ({ mode }) => this.#setMode(mode),
      "ui/open-link": ({ url }) => this.#notice("Asks to open", link(url, String(url))),
      "ui/download-file": ({ contents }) => this.#notice("Offers a file", resultView({ content: contents })),
      "ui/message": ({ role, content }) => this.#notice("Sends to the chat", messagesView([{ role, content }])),
      "ui/update-model-context": (params) => this.#notice("Tells the model", resultView(params)),
      "ui/notifications/request-teardown": () => ((this.#lastCall = null), this.close()),
      "ui/notifications/size-changed": ({ height }) => {
        if (height >= 0) this.#bridge.frame.height = Math.min(Math.ceil(height), MAX_HEIGHT);
      },
      "notifications/message": ({ level, data }) => {
        if (level === "error") this.#notice("Error", h("p.text", asText(data)), "bad");
      },
    };
  }

  #toolForView(name) {
    const item = this.page.findTool(name);
    if (!item) throw new Failure(`The tool ${name} is not listed. With tool_search, pin it.`, { code: INVALID_PARAMS });
    if (item.entry._meta?.ui?.visibility?.includes("app") === false)
      throw new Failure(`The visibility of ${name} does not let a view call it.`, { code: INVALID_PARAMS });
    return item;
  }

  #notice(title, content, tone) {
    appendBounded(this.#notices, h(".turn", badge(title, tone), content), MAX_NOTICES);
  }

  #record(direction, method, message) {
    const summary = h("summary", h("code", method), badge(`${direction} the view`, message.error ? "bad" : "plain"));
    const ontoggle = () => node.children.length === 1 && node.append(jsonView(message));
    const node = h("details.exchange", { ontoggle }, summary);
    appendBounded(this.#messages, node, MAX_MESSAGES);
  }
}

function appendBounded(parent, child, limit) {
  parent.append(child);
  if (parent.children.length > limit) parent.firstChild.remove();
}
