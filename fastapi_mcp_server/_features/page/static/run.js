// The panel that shows a call while it runs, and how it ended.

import { perform } from "./call.js";
import { resultView } from "./content.js";
import { badge, button, fill, h, icon, prose, tabs } from "./dom.js";
import { asText } from "./json.js";
import { largeResultView } from "./large-result.js";
import { problemView, toolErrorView } from "./problems.js";
import { ask } from "./questions.js";
import { Transcript } from "./transcript.js";

const MAX_LOG_LINES = 200;

export class RunPanel {
  #status = h("span.status", { role: "status" });
  #result = h(".stack");
  #raw = h("div");
  #views = tabs("Views of the call", { Result: this.#result, Exchange: this.#raw });
  #controller = null;
  #cancel = button(".small.danger", () => this.cancel(), "Cancel");

  /** `above` is a card that, while it is shown, matters more than the result: the tool's view. */
  constructor(verb, authorize, above) {
    this.authorize = authorize;
    this.above = above;
    this.#cancel.hidden = true;
    fill(
      this.#result,
      h(".empty", icon("play"), h("p", `${verb} it to see the result here.`), h("p.muted", "The call is real.")),
    );
    fill(this.#raw, h(".empty", h("p", "Nothing has been sent yet.")));
    this.node = h(
      "section.card",
      { "aria-label": "Outcome", tabindex: -1 },
      h("header", this.#views.list, this.#status, this.#cancel),
      h(".body", this.#views.bodies),
    );
  }

  get running() {
    return this.#controller !== null;
  }

  get #topCard() {
    return this.above?.hidden === false ? this.above : this.node;
  }

  cancel() {
    this.#controller?.abort();
  }

  /** Resolves to the call's result, or to nothing if there is none. */
  async run(client, call) {
    const controller = (this.#controller = new AbortController());
    const started = performance.now();
    const live = this.#observe();
    this.#cancel.hidden = false;
    this.#say("Running", "busy");
    this.#topCard.firstChild.scrollIntoView({ block: "nearest" });
    const read = (uri) => {
      const panel = new RunPanel("Read", this.authorize);
      panel.run(client, { method: "resources/read", params: { uri } });
      return panel.node;
    };
    let outcome, result;
    try {
      result = await perform(client, call, live.observer, controller.signal);
      const parts = largeResultView(result, client, this.authorize);
      const media = parts && result.content.length > 1 && resultView({ content: result.content.slice(1) }, read);
      const view = parts ? h(".stack", parts, media) : resultView(result, read);
      outcome = result.isError ? ["Tool error", "bad", toolErrorView(view)] : ["Done", "good", view];
    } catch (error) {
      if (error.canceled) outcome = [error.canceled, "warn", prose(error.message)];
      else if (error.name === "AbortError") outcome = ["Canceled", "warn", prose("The call was canceled.")];
      else outcome = ["Failed", "bad", problemView(error, this.authorize)];
    }
    controller.abort(); // Takes down any question that is still open.
    const [label, tone, view] = outcome;
    const elapsed = performance.now() - started;
    live.running.replaceWith(view);
    this.#say(label, tone, elapsed < 1000 ? `${Math.round(elapsed)} ms` : `${(elapsed / 1000).toFixed(1)} s`);
    // In one column the result is below the form, and may have arrived out of sight.
    const card = this.#topCard;
    if (card.getBoundingClientRect().top > innerHeight * 0.7) card.scrollIntoView({ block: "start" });
    if (document.activeElement === this.#cancel) this.node.focus();
    this.#cancel.hidden = true;
    this.#controller = null;
    return result;
  }

  #say(label, tone, time) {
    fill(this.#status, h("span.muted", time), badge(label, tone));
  }

  #observe() {
    const transcript = new Transcript();
    const bar = h("progress", { "aria-label": "Progress" });
    const [message, count, taskLine, questions, log] = [
      h("span"),
      h("span.muted"),
      h(".signature"),
      h(".stack"),
      h("ol.log"),
    ];
    const meter = h(".meter", h(".bar", message, count), bar);
    const running = h(".stack", meter, questions);
    fill(this.#result, taskLine, running, log);
    fill(this.#raw, transcript.node);
    const observer = {
      exchange: (exchange) => transcript.record(exchange),
      progress({ progress, total, message: text }) {
        if (total > 0) Object.assign(bar, { max: total, value: progress });
        fill(message, text);
        fill(count, total > 0 ? `${progress} of ${total}` : String(progress));
      },
      log({ level, data }) {
        log.append(h("li", h("span.muted", level), asText(data)));
        if (log.children.length > MAX_LOG_LINES) log.firstChild.remove();
      },
      task({ taskId, status, statusMessage }) {
        const state = status.replace("_", " ").replace("cancelled", "canceled");
        fill(taskLine, badge(`task ${state}`, "prompt"), h("code.muted", taskId));
        fill(message, statusMessage);
      },
      ask: async (question, signal) => {
        this.#views.select("Result");
        this.#say("Waiting", "warn");
        meter.hidden = true;
        const answer = await ask(questions, question, signal);
        (questions.firstChild ?? this.node).focus();
        if (!questions.firstChild) {
          meter.hidden = false;
          this.#say("Running", "busy");
        }
        return answer;
      },
    };
    return { observer, running };
  }
}
