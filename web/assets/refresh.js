// Keeps the parts of a page that are marked data-live up to date. The page works without it.
//
// Nodes are changed in place and not replaced, which is what keeps focus, scroll and open sections.

const REFRESH_EVERY_MS = 1000;
const ANSWER_TIMEOUT_MS = 5000;
/** A slow server is asked less often: it spends at most this share of its time on one tab. */
const SHARE_OF_SERVER = 0.1;

const parts = [...document.querySelectorAll("[data-live]")];
const toggle = /** @type {HTMLElement} */ (document.getElementById("live"));
const notice = /** @type {HTMLElement} */ (document.getElementById("stale"));
let freshAt = new Date();
let timer = 0;
let isRefreshing = false;

/**
 * Whether `old` can be changed into `fresh`. Rows have ids, so focus stays with a row that moves.
 * @param {Node} old
 * @param {Node} fresh
 * @returns {boolean}
 */
function isSame(old, fresh) {
  const id = (/** @type {Node} */ node) => (node instanceof Element ? node.id : "");
  return old.nodeName === fresh.nodeName && id(old) === id(fresh);
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function updateAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a section is open is the reader's choice.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function updateChildren(old, fresh) {
  const unused = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((wanted) => {
    const position = unused.findIndex((node) => isSame(node, wanted));
    return { wanted, kept: position < 0 ? null : unused.splice(position, 1)[0] };
  });
  unused.forEach((node) => node.remove());
  let cursor = old.firstChild;
  for (const { wanted, kept } of pairs) {
    // Moving an element would drop its focus and scroll, so it stays and what is before it makes way.
    while (kept instanceof Element && cursor instanceof Text) {
      const text = cursor;
      cursor = cursor.nextSibling;
      text.remove();
    }
    if (kept && kept === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(kept ?? wanted, cursor);
    if (kept) update(kept, wanted);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Element && fresh instanceof Element) {
    updateAttributes(old, fresh);
    // A list that someone is choosing from must not change under them.
    if (!(old instanceof HTMLSelectElement && old === document.activeElement)) updateChildren(old, fresh);
  } else if (!getSelection()?.containsNode(old, true)) {
    old.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} part
 * @returns {Promise<string>} Why it could not be refreshed, or nothing.
 */
async function refreshPart(part) {
  const address = part.getAttribute("data-live") || location.href;
  const headers = { accept: "text/html" };
  const response = await fetch(address, { headers, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) });
  if (response.redirected) return "You are signed out; reload the page to sign in.";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = response.ok ? page.getElementById(part.id) : null;
  if (!fresh) return page.querySelector("[role=alert]")?.textContent ?? `The server answered ${response.status}.`;
  updateChildren(part, fresh);
  // Another tab may have signed in as someone else.
  const [account, freshAccount] = [document, page].map((root) => root.getElementById("signed-in"));
  if (account && freshAccount) update(account, freshAccount);
  return "";
}

/** @param {string} why */
function showStaleness(why) {
  const text = why && `Out of date since ${freshAt.toISOString().slice(11, 19)} UTC. ${why}`;
  if (notice.textContent !== text) notice.textContent = text;
  document.body.classList.toggle("is-stale", why !== "");
}

/** @returns {boolean} */
function isWanted() {
  return toggle.ariaPressed === "true";
}

async function refresh() {
  clearTimeout(timer);
  if (isRefreshing || document.hidden || !isWanted()) return;
  isRefreshing = true;
  const startedAt = performance.now();
  const failures = await Promise.all(parts.map(refreshPart)).catch(() => ["The server does not answer."]);
  const failure = failures.find(Boolean) ?? "";
  if (!failure) freshAt = new Date();
  if (isWanted()) showStaleness(failure);
  isRefreshing = false;
  const pause = failure ? 0 : (performance.now() - startedAt) / SHARE_OF_SERVER;
  timer = window.setTimeout(refresh, Math.max(REFRESH_EVERY_MS, Math.min(pause, ANSWER_TIMEOUT_MS)));
}

if (parts.length > 0) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    toggle.ariaPressed = String(!isWanted());
    if (!isWanted()) showStaleness("Live refresh is off.");
    void refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = window.setTimeout(refresh, REFRESH_EVERY_MS);
}
