// Asks the node for its figures and locks each second. What callers have named is only ever set as text.
// @ts-check

import { Chart } from "./chart.js";

/**
 * @typedef {[bound: number, count: number][]} Buckets
 * @typedef {object} Figures
 * @property {string} version
 * @property {string} deployment
 * @property {boolean} ready
 * @property {string} problem
 * @property {"read" | "use" | "admin"} role
 * @property {string[] | null} prefixes
 * @property {number} now The node's wall clock, in microseconds.
 * @property {number} connections
 * @property {number} streams
 * @property {{address: string, state: string, locks: number, waiters: number, problem: string}[]} voters
 * @property {{address: string, role: string, lag: number | null}[]} stores
 * @property {[name: string, count: number][]} contended
 * @property {Record<string, Buckets>} calls Counted since the node started, as are the reads.
 * @property {Record<string, number>} reads
 *
 * @typedef {{owner: string, token: number, expires_in_ms: number, shared?: true, permits?: number, revoked?: true, released?: true}} Holder
 * @typedef {{name: string, holders: Holder[], waiters: {owner: string}[]}} Lock
 * @typedef {string | number | {text: string, tone?: string} | HTMLElement} Cell
 */

const MOST_ROWS = 100;
const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const charts = { pace: new Chart(byId("pace"), 10), latency: new Chart(byId("latency"), 1), hits: new Chart(byId("hits"), 100) };

/**
 * @param {string} path
 * @param {object} [body] With one, it is a POST.
 */
async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(5000),
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  });
  const answer = await response.json();
  byId("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.status === 401 && !token ? "" : answer.message);
  return answer;
}

/**
 * Changes only the cells that differ, so that a button stays under the pointer and a selection lasts.
 * @param {string} id
 * @param {Cell[][]} rows
 */
function fill(id, rows) {
  const body = /** @type {HTMLTableSectionElement} */ (document.getElementById(id));
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, place) => {
    const row = body.rows[place] ?? body.insertRow();
    cells.forEach((content, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      if (content instanceof HTMLElement) {
        if (!content.isEqualNode(cell.firstChild)) cell.replaceChildren(content);
        return;
      }
      const plain = typeof content === "number" ? { text: content.toLocaleString("en"), tone: "number" } : content;
      const { text, tone = "" } = typeof plain === "string" ? { text: plain } : plain;
      if (cell.textContent !== text) cell.textContent = cell.title = text;
      cell.className = tone;
    });
  });
}

/** @param {number} seconds */
function span(seconds) {
  const [size, unit] = seconds < 100 ? [1, "s"] : seconds < 6000 ? [60, "min"] : [3600, "h"];
  return { text: `${(Math.max(seconds, 0) / size).toFixed(1)} ${unit}`, tone: "number" };
}

/** @param {Figures} figures */
function showNodes({ version, deployment, ready, role, connections, streams, voters, stores, contended }) {
  const voting = voters.filter((voter) => voter.state === "voting").length;
  byId("quorum").textContent = `${ready ? "ready" : "not ready"}: ${voting} of ${voters.length} voters`;
  byId("quorum").className = `badge ${ready && voting === voters.length ? "good" : "bad"}`;
  byId("about").textContent =
    `version ${version} · deployment ${deployment || "unknown"} · ${connections} connections · ${streams} streams · role ${role}`;
  const state = (/** @type {string} */ text, /** @type {boolean} */ isGood) => ({ text, tone: isGood ? "good" : "bad" });
  fill("voters", voters.map((it) => [it.address, state(it.problem ? `${it.state}: ${it.problem}` : it.state, it.state === "voting"), it.locks, it.waiters]));
  fill("stores", stores.map((it) => [it.address, state(it.role, ["primary", "replica"].includes(it.role)), it.lag ?? ""]));
  fill("contended", contended.slice(0, 5));
}

/**
 * @param {Buckets} buckets
 * @param {number} share
 * @returns {number} In milliseconds, or NaN if nothing was counted.
 */
function quantile(buckets, share) {
  let [left, floor] = [share * buckets.reduce((sum, [, count]) => sum + count, 0), 0];
  for (const [bound, count] of buckets) {
    if (count > 0 && left <= count) return 1000 * (floor + (Math.min(bound, 2 * floor || bound) - floor) * (left / count));
    [left, floor] = [left - count, bound];
  }
  return NaN;
}

/**
 * @param {Figures} before
 * @param {Figures} after
 */
function showCharts(before, after) {
  /** @type {(call: string) => Buckets} */
  const since = (call) => after.calls[call].map(([bound, count], at) => [bound, Math.max(count - before.calls[call][at][1], 0)]);
  const pace = (/** @type {string} */ call) => (1e6 * since(call).reduce((sum, [, count]) => sum + count, 0)) / (after.now - before.now);
  const reads = (/** @type {string[]} */ results) => results.reduce((sum, it) => sum + Math.max(after.reads[it] - before.reads[it], 0), 0);
  charts.pace.add({ acquire: pace("acquire"), release: pace("release"), renew: pace("renew") });
  charts.latency.add({ median: quantile(since("acquire"), 0.5), p99: quantile(since("acquire"), 0.99) });
  charts.hits.add({ hits: (100 * reads(["hit", "absent", "guarded"])) / reads(Object.keys(after.reads)) });
}

/**
 * @param {string} name
 * @param {Holder} holder
 */
function revokeButton(name, { owner, token }) {
  const button = document.createElement("button");
  button.textContent = "Revoke";
  button.setAttribute("aria-label", `Revoke ${name}, token ${token}`);
  button.onclick = () => {
    const question = `Revoke ${JSON.stringify(name)} from ${JSON.stringify(owner)}? It passes on when the holder lets go or the lease ends.`;
    if (!confirm(question)) return;
    ask(`v1/locks/${encodeURIComponent(name)}/revoke`, { token, by: "the dashboard" }).catch((error) => alert(error.message));
  };
  return button;
}

/** @param {Figures} figures */
async function showLocks({ now, role, prefixes }) {
  const prefix = byId("prefix").value;
  /** @type {{locks: Lock[], next_cursor: string | null}[]} */
  const pages = await Promise.all((prefix || !prefixes ? [prefix] : prefixes).map((it) => ask(`v1/locks?prefix=${encodeURIComponent(it)}`)));
  const held = pages.flatMap((page) => page.locks).flatMap((lock) => lock.holders.map((holder) => ({ lock, holder })));
  fill("locks", held.slice(0, MOST_ROWS).map(({ lock: { name, waiters }, holder }) => {
    const kind = holder.permits ? `1 of ${holder.permits} permits` : holder.shared ? "shared" : "exclusive";
    const end = holder.revoked ? "revoked" : holder.released ? "released" : "";
    const first = waiters.slice(0, 3).map((waiter) => waiter.owner || "(no label)").join(", ");
    return [
      name,
      holder.owner,
      end ? { text: end, tone: "bad" } : kind,
      { text: String(holder.token), tone: "number" },
      // A token is the wall clock of its grant, unless a faster clock has pushed it ahead.
      span((now - holder.token) / 1e6),
      span(holder.expires_in_ms / 1000),
      waiters.length ? `${waiters.length}: ${first}${waiters.length > 3 ? ", …" : ""}` : "",
      role === "admin" && !end ? revokeButton(name, holder) : "",
    ];
  }));
  const hasMore = held.length > MOST_ROWS || pages.some((page) => page.next_cursor);
  byId("more").textContent = hasMore ? "These are the first. Type a prefix to see others." : "";
}

/** @param {Figures} [before] */
async function refresh(before) {
  /** @type {Figures | undefined} */
  let figures;
  let problem = "";
  try {
    const after = (figures = /** @type {Figures} */ (await ask("dashboard/figures")));
    problem = after.problem;
    showNodes(after);
    showCharts(before ?? after, after);
    await showLocks(after);
  } catch (error) {
    problem ||= error instanceof TypeError ? "The node does not answer." : /** @type {Error} */ (error).message;
    fill("locks", []);
    byId("more").textContent = "The locks cannot be listed now.";
  }
  if (!figures) Object.assign(byId("quorum"), { textContent: "not connected", className: "badge bad" });
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
  document.querySelector("main")?.toggleAttribute("hidden", !figures);
  setTimeout(refresh, 1000, figures);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  // A header can carry nothing else, and no token has anything else.
  sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
};
refresh();
