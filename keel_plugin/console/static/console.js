// Every form works without this. It adds the inbox's keys, and takes the token out of the address bar.
"use strict";

const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

const rows = [...document.querySelectorAll("article.entry")];
const boxOf = (row) => row.querySelector("input[type=checkbox]");
const currentRow = () => document.activeElement.closest("article.entry");

document.getElementById("all")?.addEventListener("change", (event) => {
  for (const row of rows) boxOf(row).checked = event.target.checked;
});

// After a change the page loads again, and the person goes on from where they were.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  const place = { path: location.pathname, top: scrollY, row: rows.indexOf(currentRow()) };
  sessionStorage.setItem("place", JSON.stringify(place));
});
const place = JSON.parse(sessionStorage.getItem("place"));
sessionStorage.removeItem("place");
if (place?.path === location.pathname && !document.querySelector("[role=alert]")) {
  scrollTo(0, place.top);
  rows[Math.min(place.row, rows.length - 1)]?.focus();
}

function move(step) {
  rows[Math.min(Math.max(rows.indexOf(currentRow()) + step, 0), rows.length - 1)]?.focus();
}

function decide(action) {
  const anySelected = rows.some((row) => boxOf(row)?.checked);
  const scope = anySelected ? document.getElementById("selection") : currentRow();
  scope?.querySelector(`button[value=${action}]`)?.click();
}

function edit() {
  const editor = currentRow()?.querySelector("details");
  if (!editor) return;
  editor.open = true;
  editor.querySelector("textarea").focus();
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  x: () => currentRow() && boxOf(currentRow())?.click(),
  a: () => decide("approve"),
  r: () => decide("reject"),
  e: edit,
  u: () => document.getElementById("undo")?.click(),
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.target.form.requestSubmit();
  } else if (isTyping && event.key === "Escape" && currentRow()) {
    currentRow().querySelector("details").open = false;
    event.target.closest("article").focus();
  } else if (!isTyping && Object.hasOwn(KEYS, event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    // A key that is held down must not decide on one line after another.
    if (event.repeat && !"jk".includes(event.key)) return;
    event.preventDefault();
    KEYS[event.key]();
  }
});
