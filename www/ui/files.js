// The files that a visitor drops or chooses, each with its path.

/** @typedef {import('../inference/model-files.js').NamedFile} NamedFile */

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<NamedFile[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const data = await new Promise((...settle) => /** @type {FileSystemFileEntry} */ (entry).file(...settle));
    return [{ path: entry.fullPath.slice(1), data }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  for (;;) {
    /** @type {FileSystemEntry[]} A folder is read in batches. */
    const batch = await new Promise((...settle) => reader.readEntries(...settle));
    if (batch.length === 0) return files;
    for (const child of batch) files.push(...(await filesUnder(child)));
  }
}

/** @param {File} file */
const named = (file) => ({ path: file.webkitRelativePath || file.name, data: file });

/**
 * Calls `listener` with the files that are dropped on a view or chosen with its buttons. Such a button has
 * `data-choose`, and its file input follows it.
 * @param {HTMLElement} view
 * @param {(files: Promise<NamedFile[]>) => void} listener Reading a folder takes time, and can fail.
 */
export function onFiles(view, listener) {
  for (const button of view.querySelectorAll('[data-choose]')) {
    const input = /** @type {HTMLInputElement} */ (button.nextElementSibling);
    button.addEventListener('click', () => input.click());
    input.addEventListener('change', () => {
      if (input.files?.length) listener(Promise.resolve([...input.files].map(named)));
      // Choosing the same file again must count as a change.
      input.value = '';
    });
  }

  /** @type {(type: 'dragover' | 'dragleave' | 'drop', then?: (data: DataTransfer) => void) => void} */
  const onDrag = (type, then) =>
    addEventListener(type, (event) => {
      if (view.hidden || !event.dataTransfer?.types.includes('Files')) return;
      event.preventDefault();
      view.classList.toggle('dragging', type === 'dragover');
      then?.(event.dataTransfer);
    });
  onDrag('dragover');
  onDrag('dragleave');
  onDrag('drop', ({ items }) => {
    const reading = [...items]
      .filter(({ kind }) => kind === 'file')
      .map((item) => {
        const entry = item.webkitGetAsEntry();
        return entry?.isDirectory ? filesUnder(entry) : [named(/** @type {File} */ (item.getAsFile()))];
      });
    listener(Promise.all(reading).then((lists) => lists.flat()));
  });
}
