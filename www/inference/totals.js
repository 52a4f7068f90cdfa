// Adding up by name.

/**
 * Sums by key, largest first.
 * @param {[key: string, amount: number][]} entries
 */
export function totals(entries) {
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const [key, amount] of entries) sums.set(key, (sums.get(key) ?? 0) + amount);
  return [...sums].sort((a, b) => b[1] - a[1]);
}
