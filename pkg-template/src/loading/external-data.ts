// Finding the files that hold a model's weights. A model is not trusted to name files outside its own folder.
import { isBlob, isObject, messageOf, show, wrong } from '../support/checks.js';
import { InternalError } from '../support/errors.js';
import { CutError } from './body.js';
import { type Address, type FileSource, isAddress, isInMemory, isPath, toUrl } from './files.js';
import type { ExternalDataFileType } from '../types/session.js';

/** Drops `.` and resolves `..`; exporters on Windows write backslashes. A path that climbs out starts with `..`. */
function segmentsOf(path: string): string[] {
  const segments: string[] = [];
  for (const segment of path.split(/[/\\]/)) {
    if (segment === '..' && segments.length > 0 && segments.at(-1) !== '..') segments.pop();
    else if (segment !== '.' && segment !== '') segments.push(segment);
  }
  return segments;
}

const normalise = (path: string): string => segmentsOf(path).join('/');

export function checkExternalData(listed: unknown): void {
  if (listed == null) return;
  if (!Array.isArray(listed)) throw wrong('externalData', listed, 'an array');
  for (const [index, entry] of listed.entries()) {
    const name = `externalData[${index}]`;
    if (typeof entry === 'string') continue;
    if (!isObject(entry)) throw wrong(name, entry, 'a path, or an object with path and data');
    const { path, data } = entry;
    if (typeof path !== 'string') throw wrong(`${name}.path`, path, 'a string');
    if (!isAddress(data) && !isBlob(data) && !isInMemory(data))
      throw wrong(`${name}.data`, data, 'bytes, a Blob or a URL');
  }
}

/** Looks a location up among the caller's files: by its path, or else as the end of a longer one, such as a URL. */
function indexOf(listed: readonly ExternalDataFileType[]): (location: string) => FileSource | undefined {
  const exact = new Map<string, FileSource>();
  const endings = new Map<string, FileSource[]>();
  for (const entry of listed) {
    const { path, data } = typeof entry === 'string' ? { path: entry, data: entry } : entry;
    exact.set(normalise(path), data);
    const segments = segmentsOf(path.replace(/[?#].*/s, ''));
    for (const ending of segments.map((_, start) => segments.slice(start).join('/'))) {
      endings.set(ending, [...(endings.get(ending)?.slice(0, 1) ?? []), data]);
    }
  }
  return (location) => {
    const path = normalise(location);
    const candidates = exact.has(path) ? [exact.get(path)] : (endings.get(path) ?? []);
    if (candidates.length > 1)
      throw new Error(`Several entries of externalData end in ${show(location)}: give its path.`);
    return candidates[0];
  };
}

function beside(model: Address | undefined, location: string): Address {
  const advice = `Pass it in the option externalData, as {path: ${show(location)}, data}.`;
  if (model === undefined || /^(blob|data):/.test(String(model))) {
    throw new Error(`The model needs the external data file ${show(location)}. ${advice}`);
  }
  const segments = segmentsOf(location);
  if (/^([/\\]|[a-z][a-z\d+.-]*:[/\\])/i.test(location) || segments[0] === '..' || segments.length === 0) {
    throw new Error(`The model's external data file ${show(location)} is outside the model's folder. ${advice}`);
  }
  if (isPath(model)) return String(model).replace(/[^/\\]*$/, '') + segments.join('/');
  return new URL(segments.map(encodeURIComponent).join('/'), toUrl(model));
}

/** Browsers fail requests when thousands are open, and some exporters write a file for each weight. */
const PARALLEL_READS = 6;

/** A signed link's query may be good for the whole folder. */
function withQueryOf(model: Address, file: Address): Address | undefined {
  return !isPath(model) && toUrl(model).search ? new URL(toUrl(model).search, file) : undefined;
}

/** `signed` is where to ask if `source` is refused. */
export type FileVisitor = (location: string, source: FileSource, signed?: Address) => Promise<unknown>;

/**
 * Has `visit` read each of `locations`, a few at a time.
 * @param model Where the model came from, if it has an address.
 */
export async function eachExternalFile(
  locations: readonly string[],
  listed: readonly ExternalDataFileType[] | undefined,
  model: Address | undefined,
  signal: AbortSignal | undefined,
  visit: FileVisitor,
): Promise<void> {
  const find = indexOf(listed ?? []);
  const waiting = locations.map((location) => {
    const given = find(location);
    const source = given ?? beside(model, location);
    return { location, source, signed: given ? undefined : withQueryOf(model!, source as Address) };
  });
  async function drain(): Promise<void> {
    for (let next = waiting.pop(); next; next = waiting.pop()) {
      try {
        await visit(next.location, next.source, next.signed);
      } catch (cause) {
        waiting.length = 0;
        signal?.throwIfAborted();
        if (cause instanceof InternalError) throw cause;
        const fault = (cause as Error)?.cause instanceof CutError ? 'is incomplete' : 'is missing';
        throw new Error(`The external data file ${show(next.location)} ${fault}. ${messageOf(cause)}`, { cause });
      }
    }
  }
  await Promise.all(Array.from({ length: PARALLEL_READS }, drain));
}
