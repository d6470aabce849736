// Sorts tables, unfolds a trajectory and steps through it. Everything else on the page works without scripts.

const collator = new Intl.Collator("en", { numeric: true });

/**
 * A cell with `data-value` sorts by that number, and last when it is empty.
 * @param {HTMLTableSectionElement} body
 * @param {number} column
 * @param {boolean} descending
 * @returns {void}
 */
function sortRows(body, column, descending) {
  const entries = Array.from(body.rows, (row) => {
    const { dataset, textContent } = row.cells[column];
    return { row, value: dataset.value, text: (textContent ?? "").trim() };
  });
  entries.sort((a, b) => {
    const order = a.value === undefined ? collator.compare(a.text, b.text) : Number(a.value) - Number(b.value);
    return Number(a.value === "") - Number(b.value === "") || (descending ? -order : order);
  });
  body.append(...entries.map((entry) => entry.row));
}

/**
 * Numbers start with the largest and words with A. A second press turns the order round.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 * @returns {void}
 */
function sortBy(table, heading) {
  const body = table.tBodies[0];
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : "value" in body.rows[0].cells[heading.cellIndex].dataset;
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  sortRows(body, heading.cellIndex, descending);
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) {
    heading.querySelector("button")?.addEventListener("click", () => sortBy(table, heading));
  }
}

const unfold = document.querySelector("button.unfold");
if (unfold instanceof HTMLButtonElement) {
  unfold.hidden = false;
  unfold.addEventListener("click", () => {
    const opens = unfold.textContent === "Unfold all";
    for (const fold of document.querySelectorAll(".step details")) {
      fold.toggleAttribute("open", opens);
    }
    unfold.textContent = opens ? "Fold all" : "Unfold all";
  });
}

document.addEventListener("keydown", (event) => {
  if (!["j", "k"].includes(event.key) || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  }
  const present = document.activeElement?.closest(".step");
  const neighbour = event.key === "j" ? present?.nextElementSibling : present?.previousElementSibling;
  const next = present ? neighbour : document.querySelector(".step");
  if (next instanceof HTMLElement && next.matches(".step")) {
    next.focus();
  }
});
