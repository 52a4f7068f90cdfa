// Figures, and the Markdown tables that show them.

/** @param {number[]} values */
export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * Three significant digits, without an exponent.
 * @param {number} value
 */
export const figure = (value) => (value >= 100 ? Math.round(value).toLocaleString('en') : value.toPrecision(3));

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

/** @param {number} ratio */
export const times = (ratio) => `${ratio.toFixed(2)}×`;

/**
 * Prints a Markdown table, aligned so that it also reads well in a terminal.
 * @param {string} title
 * @param {Record<string, string>[]} rows
 */
export function printTable(title, rows) {
  const headings = Object.keys(rows[0]);
  const cells = rows.map((row) => headings.map((heading) => row[heading] ?? ''));
  const widths = headings.map((heading, column) => Math.max(heading.length, ...cells.map((row) => row[column].length)));
  /** @param {string[]} row */
  const line = (row) =>
    `| ${row.map((cell, column) => (column ? cell.padStart(widths[column]) : cell.padEnd(widths[0]))).join(' | ')} |`;
  const rule = widths.map((width, column) => (column ? ':' : '-').padStart(width, '-'));
  console.log([`### ${title}`, '', ...[headings, rule, ...cells].map(line), ''].join('\n'));
}
