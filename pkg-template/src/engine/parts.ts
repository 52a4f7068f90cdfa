// The parts of a split build: modules that fill in the table and the data which the build's base leaves blank.

export type CompilePart = (name: string) => Promise<WebAssembly.Module>;

/** A base and its parts carry one mark, which no other build has. A complete build has none. */
export function markOf(module: WebAssembly.Module): string | undefined {
  const [section] = WebAssembly.Module.customSections(module, 'weft.split');
  return section && new TextDecoder().decode(section);
}

export class Parts {
  private readonly loads = new Map<string, Promise<unknown>>();

  constructor(
    private readonly base: WebAssembly.Module,
    private readonly exports: object,
    private readonly compile: CompilePart,
  ) {}

  /** A load that fails is forgotten, so it can be retried. */
  async load(name: string): Promise<void> {
    if (markOf(this.base) === undefined) return;
    const loading = this.loads.get(name) ?? this.link(name);
    this.loads.set(name, loading);
    await loading.catch((error: unknown) => {
      if (this.loads.get(name) === loading) this.loads.delete(name);
      throw error;
    });
  }

  private async link(name: string): Promise<unknown> {
    return WebAssembly.instantiate(await this.compile(name), { base: this.exports as WebAssembly.ModuleImports });
  }
}
