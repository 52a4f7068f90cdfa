/** A platform class such as `GPUDevice` where the program has declarations for it, and `Otherwise` where it has none. */
export type Platform<Name extends string, Otherwise = unknown> =
  typeof globalThis extends Record<Name, { prototype: infer Instance }> ? Instance : Otherwise;
