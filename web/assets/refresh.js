// Keeps the parts of a page that are marked data-live up to date. The page works without it.
"use strict";

const REFRESH_EVERY_MS = 1000;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10_000) });
  if (response.redirected) {
    location.assign(response.url);
    return;
  }
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const selection = getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    // Replacing text that someone is about to copy would drop their selection.
    const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
    if (next && !isSelected && next.innerHTML !== part.innerHTML) part.replaceChildren(...next.childNodes);
  }
}

async function keepRefreshing() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepRefreshing, REFRESH_EVERY_MS);
}

setTimeout(keepRefreshing, REFRESH_EVERY_MS);
