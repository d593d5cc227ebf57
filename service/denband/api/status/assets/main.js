// Polls the service, and decides what is on screen. The address holds the chosen placement and group.

import { drawChart } from "./chart.js";
import { byId, count, html, show } from "./dom.js";
import { changeList, expertList, groupHead, groupLink } from "./group.js";
import { verdict } from "./verdict.js";

const POLL_MS = 1500;
const TIMEOUT_MS = 30000;
// A slow answer is asked for less often, so that watching a large deployment does not load it.
const REST_FACTOR = 10;
const LISTED = 100;
// The service's own address, whatever prefix it is under. This script is in its static/ folder.
const BASE = new URL("..", import.meta.url).href;
// Services under different prefixes of one site have keys of their own.
const KEY = `denband-key ${BASE}`;

const view = { placement: null, settings: null, listing: null, group: null, name: null };

class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

async function get(path, query = {}) {
  const key = sessionStorage.getItem(KEY);
  const response = await fetch(`${BASE}${path}?${new URLSearchParams(query)}`, {
    headers: key ? { authorization: `Bearer ${key}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.detail);
  return body;
}

// A browser takes "." and ".." for steps in a path, even when escaped.
const isAddressable = (name) => name !== "." && name !== "..";
const chosen = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const address = (parts) => `#${new URLSearchParams(parts)}`;

// Runs `load` again and again while the tab is visible, and draws its result unless a restart overtook it.
function poller(load, onError) {
  let timer;
  let latest = 0;
  return async function restart() {
    clearTimeout(timer);
    const turn = ++latest;
    const began = performance.now();
    try {
      const draw = document.hidden ? null : await load();
      if (turn === latest) draw?.();
    } catch (error) {
      if (turn === latest) onError(error);
    }
    const rest = Math.min(REST_FACTOR * (performance.now() - began), 2 * TIMEOUT_MS);
    if (turn === latest) timer = setTimeout(restart, Math.max(POLL_MS, rest));
  };
}

const refresh = poller(async () => {
  const placements = new Map(Object.entries(await get("placements")));
  const names = [...placements.keys()].sort();
  if (!names.length) return () => setScreen("empty", names);
  const busiest = async () => (await get("groups", { limit: 1 })).groups[0]?.placement ?? names[0];
  const placement = [chosen("placement"), view.placement].find((name) => placements.has(name)) ?? (await busiest());
  const listing = await get("groups", { placement, limit: LISTED });
  // With no group chosen, the first one shown stays as the order changes.
  const kept = placement === view.placement && listing.groups.some((each) => each.group === view.name);
  const name = chosen("group") ?? (kept ? view.name : listing.groups[0]?.group);
  const group = name === undefined ? null : await fetchGroup(placement, name, listing);
  return () => {
    const moved = placement !== view.placement;
    Object.assign(view, { placement, settings: placements.get(placement), listing, group, name });
    setScreen(listing.total ? "dashboard" : "empty", names);
    drawGroups();
    drawGroup();
    if (moved) {
      show(byId("verdict"), html("p", { class: "muted" }, "Reading the shadow report…"));
      refreshVerdict();
    }
  };
}, showTrouble);

const refreshVerdict = poller(
  async () => {
    if (byId("dashboard").hidden || !isAddressable(view.placement)) return null;
    const report = await get(`placements/${encodeURIComponent(view.placement)}/report`, { groups: false });
    return () => show(byId("verdict"), verdict(report, view.settings));
  },
  (error) => show(byId("verdict"), html("p", { class: "muted" }, `The shadow report is unavailable: ${error.message}`)),
);

async function fetchGroup(placement, name, listing) {
  if (!isAddressable(name)) return listing.groups.find((each) => each.group === name);
  try {
    return await get(`groups/${encodeURIComponent(name)}`, { placement, timeline: true });
  } catch (error) {
    if (error.status === 404 || error.status === 422) return null;
    throw error;
  }
}

function setScreen(screen, placements = []) {
  for (const id of ["locked", "empty", "dashboard"]) byId(id).hidden = id !== screen;
  byId("trouble").hidden = true;
  byId("forget-key").hidden = screen === "locked" || !sessionStorage.getItem(KEY);
  setHealth(...(screen === "locked" ? ["Locked", ""] : ["Live", "good"]));
  const select = byId("placement");
  select.hidden = !placements.length;
  show(select, placements.map((name) => html("option", { value: name }, name)));
  if (document.activeElement !== select) select.value = view.placement;
  if (screen === "empty") drawFirstCalls(placements.length ? view.placement : null);
}

function setHealth(text, tone) {
  byId("health").className = `health ${tone}`;
  show(byId("health"), text);
}

function showTrouble(error) {
  if (error.status === 401 || error.status === 403) {
    if (sessionStorage.getItem(KEY)) {
      show(byId("refusal"), error.status === 403 ? "That key cannot read. Use the read key." : "That key was refused.");
    }
    sessionStorage.removeItem(KEY);
    setScreen("locked");
    return;
  }
  const cause = error instanceof Refusal ? `The service says: ${error.message}.` : "The service does not answer.";
  setHealth(error instanceof Refusal ? "Degraded" : "Offline", "bad");
  show(byId("trouble"), `${cause} This page shows what it last saw, and keeps trying.`);
  byId("trouble").hidden = false;
}

function drawFirstCalls(placement) {
  const keyed = sessionStorage.getItem(KEY);
  const key = keyed ? ` -H "Authorization: Bearer $DENBAND_API_KEY"` : "";
  const quoted = (body) => `'${JSON.stringify(body).replaceAll("'", "\\u0027")}'`;
  const call = (route, body) => `curl ${BASE}${route}${key} \\\n  --json ${quoted(body)}`;
  const first = { ...(placement && { placement }), candidates: ["a", "b"], decision_id: "first" };
  show(byId("first-calls"), `${call("recommend", first)}\n\n${call("feedback", { decision_id: "first", reward: 1 })}`);
  show(byId("demo-call"), `denband demo --url ${BASE}${keyed ? ` --key "$DENBAND_ADMIN_KEY"` : ""}`);
}

function drawGroups() {
  const { groups, total } = view.listing;
  const filter = byId("filter").value.toLowerCase();
  const matches = groups.filter((each) => each.group.toLowerCase().includes(filter));
  // In order of name, so that rows do not swap places under the pointer.
  matches.sort((a, b) => a.group.localeCompare(b.group, undefined, { numeric: true }));
  const link = ({ placement, group }) => address({ placement, group });
  show(byId("groups"), matches.map((each) => groupLink(each, link(each), each.group === view.name)));
  show(byId("group-total"), count(total));
  const partial = `These are the ${groups.length} busiest. For another, type its exact name and press Enter.`;
  show(byId("group-note"), total > groups.length ? partial : !matches.length && "No group matches.");
}

function drawGroup() {
  const { group, name } = view;
  show(byId("group-head"), group ? groupHead(group) : html("h2", {}, `This placement has no group “${name}”`));
  drawChart(byId("chart"), group);
  for (const [id, content] of [["changes", changeList], ["experts", expertList]]) {
    byId(id).hidden = !group;
    show(byId(id), group && content(group));
  }
}

byId("locked").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, byId("key").value.trim());
  byId("locked").reset();
  show(byId("refusal"));
  refresh();
});
byId("forget-key").addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
byId("finder").addEventListener("submit", (event) => {
  event.preventDefault();
  if (byId("filter").value) location.hash = address({ placement: view.placement, group: byId("filter").value });
});
byId("filter").addEventListener("input", drawGroups);
byId("placement").addEventListener("change", (event) => (location.hash = address({ placement: event.target.value })));
addEventListener("hashchange", refresh);
addEventListener("resize", () => drawChart(byId("chart"), view.group));
document.addEventListener("visibilitychange", refresh);
refresh();
