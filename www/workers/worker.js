// The other end of remote.js. The address names the module whose functions it serves.

const loading = import(`../inference/${location.search.slice(1)}.js`);
// The first call reports it.
loading.catch(() => {});

/** @param {import('./remote.js').Message} message */
const tell = (message) => postMessage(message);

/** @type {(report: import('./remote.js').Report['report']) => (value: unknown) => void} */
const reporter = (report) => (value) => tell({ report, value });

const reports = { step: reporter('step'), onProgress: reporter('onProgress'), onPartial: reporter('onPartial') };
let controller = new AbortController();

onmessage = async ({ data }) => {
  if (data === 'cancel') return controller.abort();
  const { signal } = (controller = new AbortController());
  let module;
  try {
    module = await loading;
    tell({ result: await module[data.name](data.input, { ...reports, signal }) });
  } catch (error) {
    // A worker remembers an import that failed, so only a new one can try again.
    tell({ error: error instanceof Error ? error.message : String(error), isFatal: !module });
  }
};
