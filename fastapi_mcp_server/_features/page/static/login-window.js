// The page's side of login.html, a window of its own, so that this page keeps its state and its strict policy.

export const LOGIN_URL = new URL("login.html", import.meta.url).href;
const POLL = 400; // Milliseconds. No event says that another origin's window has closed.

/**
 * Has a new window carry out the request, and resolves to its outcome. `onClosed()` is called if the window seems to
 * have closed, which an issuer's Cross-Origin-Opener-Policy also makes it seem. After `signal`, the window is sent away.
 */
export function inWindow(request, { signal, onClosed }) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const popup = open(`${LOGIN_URL}#${id}`, "_blank", "popup,width=520,height=720");
  if (!popup)
    return Promise.reject(new Error("The browser blocked the window. Allow pop-ups for this site, and try again."));
  popup.opener = null; // Or the issuer's page could send this one elsewhere.
  const watch = setInterval(() => popup.closed && (clearInterval(watch), onClosed()), POLL);
  const channel = new BroadcastChannel(`fastapi-mcp-server/login/${id}`);
  let flow, hasEnded;
  return new Promise((resolve, reject) => {
    channel.onmessage = ({ data }) => {
      flow ??= data.flow;
      const isOver = hasEnded || signal?.aborted;
      if (!data.outcome) return channel.postMessage({ request: isOver ? { isOver } : { ...request, flow } });
      hasEnded = true;
      clearInterval(watch);
      channel.postMessage({ close: true });
      if (data.outcome.error) reject(new Error(data.outcome.error));
      else resolve(data.outcome);
    };
  });
}
