"use strict";
// Clicking a heading sorts its table. Undefined values stay last in either direction.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[column].textContent);
      if (column === 0) return sign * a.localeCompare(b, undefined, { numeric: true });
      return isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    }));
  }));
}
