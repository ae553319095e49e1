// The page: its frame, its connection, and which view the address asks for.

import { openAuthorize } from "./authorize.js";
import { loadCatalog } from "./catalog.js";
import { Client } from "./client.js";
import { openConnect } from "./connect.js";
import { badge, button, fill, h, icon, iconButton, isDark } from "./dom.js";
import { itemView } from "./item.js";
import { pretty, same } from "./json.js";
import { fetchJson } from "./oauth.js";
import { overview } from "./overview.js";
import { problemView } from "./problems.js";
import { Sidebar } from "./sidebar.js";
import { describeTool, hasToolSearch, searchTools } from "./tool-search.js";

const MAX_VIEWS = 50; // Views are kept, so that a form and its result are still there when you come back.
const THEME_KEY = "fastapi-mcp-server/theme";

const root = document.documentElement;
const url = endpointUrl();
const views = new Map();
const sidebar = new Sidebar();
const connecting = () => h(".empty", h("p.muted", "Connecting…"));
const main = h("main", connecting());
const toOverview = { href: "#", onclick: () => sidebar.clearSearch() }; // On a phone, a search covers the overview.
const brand = h("a.brand", toOverview);
const authorizeButton = button("", () => page.authorize());
const settings = { credentials: {}, userName: undefined, version: undefined };
const page = {
  client: null,
  server: null,
  items: [],
  unlisted: null, // With tool search: the tool that was last opened without being in `items`.
  problems: [],
  load,
  viewOf,
  authorize: async (wanted = []) => {
    const scopes = { wanted, known: page.items.flatMap((item) => item.scopes) };
    openAuthorize(await access, scopes, settings.credentials, changeCredentials);
  },
  findTool: (name) => page.items.find(({ kind, label }) => kind === "tool" && label === name),
};
// If this cannot be read, credentials can still be typed in.
const access = fetchJson(new URL("access.json", import.meta.url)).catch(() => ({ schemes: [] }));
let publicName = null; // What the server is called before it lets the page in.
let owner = null; // Who was signed in when the views were last shown: `id`, `clients`, and the last `refusal`.
let lastLoad = 0;
let shownView = null;

function endpointUrl() {
  const segments = location.pathname.replace(/\/$/, "").split("/");
  return location.origin + segments.slice(0, segments.length - root.dataset.depth).join("/") + root.dataset.endpoint;
}

function changeCredentials(credentials, userName) {
  if (owner && !Object.keys(credentials).length) forgetOwner();
  main.inert = true; // Until it is known whose work this is.
  load({ credentials, userName });
}

/** Nothing that one user typed or saw is left for the next. */
function forgetOwner() {
  for (const hash of views.keys()) dropView(hash);
  Object.assign(page, { client: null, server: null, items: [] });
  owner = null;
  sidebar.clearSearch();
  sidebar.show([]);
  fill(main, connecting());
}

/** Without an `id` from the server or a user name, only a sign-in that answers a refusal counts as the same user's. */
function admit(client, id) {
  const isSame = id && owner?.id ? id === owner.id : owner?.refusal || same(client.credentials, owner?.credentials);
  if (owner && !isSame) forgetOwner();
  const clients = [...(owner?.clients ?? []), client];
  for (const earlier of clients) earlier.credentials = client.credentials; // A running call outlives its first token.
  owner = { id, clients, credentials: client.credentials, refusal: null };
}

async function load(changes = {}) {
  const { credentials, userName, version } = Object.assign(settings, changes);
  const thisLoad = ++lastLoad;
  const isSignedIn = Object.keys(credentials).length > 0;
  const client = new Client(url, credentials, (status) => {
    if (!owner?.clients.includes(client)) return;
    owner.refusal = status;
    drawHeader();
  });
  main.ariaBusy = "true";
  let found, caller;
  try {
    const server = await client.connect(version);
    caller = isSignedIn && (await client.request("fastapi-mcp-server/caller").catch(() => null));
    client.hasApprovals = Boolean(caller?.approvals);
    found = { server, ...(await loadCatalog(client, server.capabilities)) };
  } catch (error) {
    found = { server: null, items: [], problems: [error] };
  }
  if (!found.server) publicName = (await access).name;
  if (thisLoad !== lastLoad) return;
  if (found.server && isSignedIn) admit(client, caller?.id ?? userName);
  Object.assign(page, found, { client, unlisted: null });
  sidebar.show(page.items, hasToolSearch(page.items) ? (query) => searchTools(client, query) : null);
  drawHeader();
  try {
    await route();
  } finally {
    if (thisLoad === lastLoad) Object.assign(main, { ariaBusy: null, inert: false });
  }
}

function dropView(hash) {
  views.get(hash).close?.();
  views.delete(hash);
}

/** A view whose definition has changed is made anew, with the arguments that it had, unless its call is running. */
function viewOf(item) {
  const kept = views.get(item.hash);
  if (kept && (kept.entry === pretty(item.entry) || kept.isRunning?.())) return kept;
  const idle = kept ? [item.hash] : views.size >= MAX_VIEWS && [...views].find(([, view]) => !view.isRunning?.());
  const values = kept?.read?.();
  if (idle) dropView(idle[0]);
  const view = itemView(item, page);
  if (values) view.write(values);
  views.set(item.hash, view);
  return view;
}

const serverTitle = () => page.server?.info.title ?? page.server?.info.name ?? publicName ?? "MCP server";

function drawHeader() {
  const version = page.server?.info.version;
  fill(brand, h("span.logo", icon("plug")), h("strong", serverTitle()), version && badge(version, "mono"));
  const authorized = page.server !== null && owner !== null && owner.refusal !== 401;
  fill(authorizeButton, icon(authorized ? "lock" : "unlock"), h("span", authorized ? "Authorized" : "Authorize"));
  authorizeButton.classList.toggle("granted", authorized);
}

async function openUnlisted(address) {
  const { client } = page;
  let item, problem;
  try {
    item = await describeTool(client, decodeURIComponent(address.slice("#tool/".length)));
  } catch (error) {
    problem = error;
  }
  if (client !== page.client || address !== location.hash.split("?")[0]) return;
  if (item) page.unlisted = { ...item, hash: address };
  route(problem);
}

/** Shows what the address names. `problem` is why an unlisted tool could not be opened. */
function route(problem) {
  if (!page.client) return;
  const [address, part] = location.hash.split("?");
  const item = [...page.items, page.unlisted].find((candidate) => candidate?.hash === address);
  if (!item && !problem && address.startsWith("#tool/") && hasToolSearch(page.items)) return openUnlisted(address);
  const view = item ? viewOf(item) : null;
  view?.select?.(new URLSearchParams(part).get("file"));
  if (view && view === shownView && view.node.isConnected) return;
  shownView?.leave?.();
  shownView = view;
  document.body.dataset.view = item ? "item" : page.server ? "overview" : "closed";
  document.title = `${item ? `${item.label} · ` : ""}${serverTitle()}`;
  sidebar.mark(item?.hash ?? "#");
  if (item) {
    fill(main, h("a.back", toOverview, icon("back"), "Everything"), view.node);
    view.enter?.();
  } else if (!page.server)
    fill(
      main,
      h(
        ".gate",
        problemView(page.problems[0], page.authorize),
        button(".quiet", () => load(), "Try again"),
      ),
    );
  else {
    const reason = problem?.message ?? "That link names nothing that this caller can see.";
    const missing = location.hash.length > 1 && h("p.instructions", reason);
    fill(main, missing, overview(page));
  }
}

function toggleTheme() {
  root.dataset.theme = isDark() ? "light" : "dark";
  document.dispatchEvent(new Event("themechange"));
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
}

async function connectHost() {
  const isRefused = !page.server && [401, 403].includes(page.problems[0]?.status);
  openConnect({
    serverName: page.server?.info.name,
    url,
    access: await access,
    credentials: settings.credentials,
    isRefused,
  });
}

/** A double click or a held Enter key would otherwise repeat a quick call, or answer the next question unread. */
function ignoreRepeats(event) {
  const isDoubleClick = event.detail > 1 && event.target.closest("button:not([type=button]), .question button");
  const isHeldEnter =
    event.repeat &&
    event.key === "Enter" &&
    (event.ctrlKey || event.metaKey || !(event.shiftKey || event.target.matches("textarea:not(.line), .json")));
  if (!isDoubleClick && !isHeldEnter) return;
  event.preventDefault();
  event.stopPropagation();
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // Storage is blocked, so the theme lasts for this visit only.
  }
}

root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
document.body.append(
  h(
    "header.top",
    brand,
    iconButton("theme", "Switch between light and dark", toggleTheme),
    button("", connectHost, icon("plug"), h("span", "Connect")),
    authorizeButton,
  ),
  sidebar.node,
  main,
);
for (const type of ["click", "keydown"]) addEventListener(type, ignoreRepeats, { capture: true });
addEventListener("hashchange", async () => {
  const previous = shownView;
  await route();
  if (shownView && shownView === previous) return; // Another file of the same skill.
  scrollTo(0, 0);
  main.querySelector("h1")?.focus({ preventScroll: true });
});
drawHeader();
load();
