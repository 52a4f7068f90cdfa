// The examples' `onProgress`: it moves the bar of the page that runs them.

/** @param {{ loaded: number, total?: number }} progress */
export function onProgress({ loaded, total }) {
  const [bar, amount] = [document.querySelector('progress'), document.querySelector('.amount')];
  if (bar && total) bar.value = loaded / total;
  if (amount) amount.textContent = `${Math.round(loaded / 1e6)}${total ? ` of ${Math.round(total / 1e6)}` : ''} MB`;
}
