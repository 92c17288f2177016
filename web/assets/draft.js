// Brings a form back as it was left, after Back or Reload. The form works without it.
//
// A browser would restore some controls beside the server's fresh hidden ones, which then no longer agree. So its own
// restoring is off, and this restores the controls together with the version of the group that they were opened on.

const form = /** @type {HTMLFormElement} */ (document.querySelector("main form"));
const warning = /** @type {HTMLElement} */ (document.getElementById("warning"));
const OPENED_ON = ["etag", "opened_with"];
const controls = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("input, select, textarea")]).filter(
  (control) => control.type !== "hidden" || OPENED_ON.includes(control.name),
);

/**
 * @param {HTMLInputElement} control
 * @returns {boolean}
 */
function isToggle(control) {
  return control.type === "checkbox" || control.type === "radio";
}

/** @param {string} name */
function save(name) {
  const chosen = controls.filter((control) => !isToggle(control) || control.checked);
  const entries = Object.fromEntries(chosen.map((control) => [control.name, control.value]));
  try {
    sessionStorage.setItem(name, JSON.stringify({ entries, watch: warning.dataset.live }));
  } catch {
    // It is too large to keep, and an older draft would pass for this one.
    sessionStorage.removeItem(name);
  }
}

/** @param {{ entries: Record<string, string>, watch?: string }} draft */
function restore({ entries, watch }) {
  for (const control of controls) {
    const value = entries[control.name];
    if (isToggle(control)) control.checked = value === control.value;
    else if (value !== undefined && value !== control.value) {
      // A group that was chosen may have been deleted since.
      if (control instanceof HTMLSelectElement && ![...control.options].some((option) => option.value === value)) {
        control.add(new Option(value, value));
      }
      control.value = value;
      control.closest("details")?.setAttribute("open", "");
    }
  }
  if (watch && warning.dataset.live) warning.dataset.live = watch;
}

/** @returns {string} */
function randomName() {
  return `form_${crypto.getRandomValues(new Uint32Array(4)).join("")}`;
}

const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
// The name belongs to this entry of the history, so that opening the form anew starts afresh.
const name = (navigation?.type !== "navigate" && history.state?.draft) || randomName();
history.replaceState({ draft: name }, "");
const draft = sessionStorage.getItem(name);
if (draft) restore(JSON.parse(draft));
else save(name);
form.addEventListener("input", () => save(name));

// A page that comes back whole has its old key, with which sending it would only repeat an earlier answer.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) /** @type {HTMLInputElement} */ (form.elements.namedItem("form_key")).value = randomName();
});
