// One call, followed to its end: through rounds of questions, an approval, and a task.

import { toPlain } from "./json.js";
import { Failure, failureOf, post } from "./wire.js";

const MAX_ROUNDS = 100;
const POLL = { least: 100, usual: 1000 }; // Milliseconds.
const MAX_FAILED_POLLS = 5;
const NOT_CONFIRMED =
  "The handler may already have had its effect, or may still have it: " +
  "a `def` handler runs on in its thread, unless it checks for cancelation.";
const ENDED = ["completed", "failed", "cancelled"];
const APPROVAL_LINK = /^This call needs the user's approval first\..* Show the user this link: (\S+) /;

/**
 * Resolves to the final result. `observer` has `ask(request, signal)`, which resolves to the answer, and can have
 * `exchange(exchange)`, `progress(params)`, `log(params)` and `task(task)`. Aborting `signal` cancels the call.
 */
export async function perform(client, call, observer, signal) {
  let isByLink = false;

  // The server answers a dismissed confirmation with a link, and looks for the approval when it is dismissed again.
  function ask(question, until) {
    const fields = question.params?.requestedSchema?.properties ?? {};
    const hasLink = client.hasApprovals && Object.keys(fields).join() === "confirm" && fields.confirm.title === "Answer";
    return hasLink && isByLink ? { action: "cancel" } : observer.ask({ ...question, hasLink }, until);
  }

  for (;;) {
    const attempt = askUntilDone(client, call, { ...observer, ask }, signal);
    const refusal = await attempt.then(
      ({ isError, content }) => isError && content?.[0]?.text,
      (error) => error.message,
    );
    const [, url] = APPROVAL_LINK.exec(refusal) ?? [];
    if (!url) return attempt;
    const message = isByLink ? "The call still needs an approval." : "The call needs your approval.";
    const answer = await observer.ask({ method: "elicitation/create", params: { mode: "url", url, message } }, signal);
    if (answer.action !== "accept") return attempt;
    isByLink = true;
  }
}

async function askUntilDone(client, { method, params, inputSchema }, observer, signal) {
  let retry = {};
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const request = client.build(method, { ...params, ...retry }, { inputSchema, live: true });
    const result = await exchange(client, request, observer, signal);
    if (result.resultType === "task") return follow(client, result, observer, signal);
    if (result.resultType !== "input_required") return result;
    const questions = Object.entries(result.inputRequests ?? {});
    if (!questions.length) await pause(POLL.least, signal);
    retry = {
      inputResponses: questions.length ? await answer(questions, observer, signal) : undefined,
      requestState: result.requestState,
    };
  }
  throw new Failure(`The call still needed input after ${MAX_ROUNDS} rounds.`);
}

async function exchange(client, request, observer, signal) {
  const watcher = observer.exchange;
  const ended = new AbortController();

  async function onMessage({ id, method, params }) {
    if (method === "notifications/progress") observer.progress?.(toPlain(params));
    else if (method === "notifications/message") observer.log?.(params);
    else if (id !== undefined) {
      try {
        const result = method === "ping" ? {} : await observer.ask({ method, params }, ended.signal);
        await client.send({ id, result }, { watcher });
      } catch (error) {
        ended.abort(error);
      }
    }
  }

  try {
    return (await post(request, { signal: AbortSignal.any([signal, ended.signal]), watcher, onMessage })).result;
  } catch (error) {
    if (!signal.aborted) throw error;
    // In 2026-07-28, closing the connection cancels the call. Earlier revisions need a notification.
    if (!client.stateless)
      await client.send({ method: "notifications/cancelled", params: { requestId: request.body.id } }, { watcher });
    const message = `The server was told to cancel the call, and does not report how it ended. ${NOT_CONFIRMED}`;
    throw new Failure(message, { canceled: "Cancel sent" });
  } finally {
    ended.abort();
  }
}

async function answer(questions, observer, signal) {
  const answers = questions.map(async ([key, question]) => [key, await observer.ask(question, signal)]);
  return Object.fromEntries(await Promise.all(answers));
}

async function follow(client, task, observer, signal) {
  const { taskId } = task;
  const options = { watcher: observer.exchange };
  const answered = new Set(); // A poll can still show a question after its answer was accepted.
  let failedPolls = 0;
  observer.task?.(task);
  try {
    for (;;) {
      try {
        task = await client.request("tasks/get", { taskId }, { ...options, signal });
        failedPolls = 0;
      } catch (error) {
        // A task outlives a restart of its server, so one lost poll does not end it.
        const passing = error.disconnected || error.status === 429 || error.status > 500;
        if (!passing || ++failedPolls > MAX_FAILED_POLLS) throw error;
        await pause(POLL.usual * failedPolls, signal);
        continue;
      }
      observer.task?.(task);
      if (ENDED.includes(task.status)) return resultOf(task);
      const questions = Object.entries(task.inputRequests ?? {}).filter(([key]) => !answered.has(key));
      if (questions.length) {
        const inputResponses = await answer(questions, observer, signal);
        await client.request("tasks/update", { taskId, inputResponses }, { ...options, signal });
        for (const [key] of questions) answered.add(key);
      } else {
        await pause(Math.max(task.pollIntervalMs ?? POLL.usual, POLL.least), signal);
      }
    }
  } catch (error) {
    if (!signal.aborted) throw error;
    await client.request("tasks/cancel", { taskId }, options);
    // A cancel is only a request: the task may have committed, or be slow to stop.
    task = await client.request("tasks/get", { taskId }, options);
    observer.task?.(task);
    if (ENDED.includes(task.status)) return resultOf(task);
    throw new Failure("The task was asked to stop, and has not stopped yet. It may still finish.", {
      canceled: "Cancel sent",
    });
  }
}

function resultOf({ status, result, error }) {
  if (status === "completed") return result;
  throw status === "failed"
    ? failureOf(error)
    : new Failure(`The task was canceled. ${NOT_CONFIRMED}`, { canceled: "Canceled" });
}

function pause(milliseconds, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const stop = () => reject(signal.reason);
    signal.addEventListener("abort", stop, { once: true });
    setTimeout(() => resolve(signal.removeEventListener("abort", stop)), milliseconds);
  });
}
