// Sorts a table by the column whose heading is pressed. Everything else on the page works without scripts.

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
