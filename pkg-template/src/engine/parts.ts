// The parts of a split build: modules that fill in the table and the data which the build's base leaves blank.

export type CompilePart = (name: string) => Promise<WebAssembly.Module>;

/** A base and its parts carry one mark, which no other build has. A complete build has none. */
export function markOf(module: WebAssembly.Module): string | undefined {
  const [section] = WebAssembly.Module.customSections(module, 'weft.split');
  return section && new TextDecoder().decode(section);
}

export const hasThreads = (module: WebAssembly.Module): boolean =>
  WebAssembly.Module.imports(module).some(({ kind }) => kind === 'memory');

/** Works once for each name. A failure is forgotten, so it can be retried. */
export function oncePerPart<T>(work: (name: string) => Promise<T>): (name: string) => Promise<T> {
  const started = new Map<string, Promise<T>>();
  return (name) => {
    const working =
      started.get(name) ??
      work(name).catch((error: unknown) => {
        started.delete(name);
        throw error;
      });
    started.set(name, working);
    return working;
  };
}

export class Parts {
  /** Adds a part to the instance, unless it has that. */
  readonly load: (name: string) => Promise<void>;

  constructor(base: WebAssembly.Module, exports: object, compile: CompilePart) {
    this.load = oncePerPart(async (name) => {
      if (markOf(base) === undefined) return;
      await WebAssembly.instantiate(await compile(name), { base: exports as WebAssembly.ModuleImports });
    });
  }
}
