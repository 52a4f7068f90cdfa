// Running other programs, and telling the user what is going on.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { basename, delimiter, join } from 'node:path';
import { text } from 'node:stream/consumers';

import { ROOT } from './paths.js';

/** @typedef {{ cwd?: string, env?: Record<string, string | undefined> }} RunOptions `env` adds to our own. */

/**
 * Progress goes to stderr, which leaves stdout to results.
 * @param {string} message
 */
export function say(message) {
  console.error(`[weft] ${message}`);
}

/**
 * @param {string} program
 * @param {string[]} args
 * @param {RunOptions} options
 * @param {boolean} capturing
 */
async function execute(program, args, { cwd = ROOT, env }, capturing) {
  const child = spawn(program, args, {
    cwd,
    env: { ...process.env, ...env },
    stdio: ['ignore', capturing ? 'pipe' : process.stderr.fd, 'inherit'],
  });
  const [[code, signal], output] = await Promise.all([once(child, 'close'), child.stdout ? text(child.stdout) : '']);
  if (code !== 0) throw new Error(`${[basename(program), ...args].join(' ')} ended with ${signal ?? code}\n${output}`);
  return output;
}

/**
 * Runs a program, showing its output. Rejects when it fails.
 * @param {string} program
 * @param {string[]} args
 * @param {RunOptions} [options]
 */
export async function run(program, args, options = {}) {
  await execute(program, args, options, false);
}

/**
 * Runs a program and returns what it printed. Rejects when it fails.
 * @param {string} program
 * @param {string[]} args
 * @param {RunOptions} [options]
 */
export function capture(program, args, options = {}) {
  return execute(program, args, options, true);
}

/**
 * The first of these programs that is on PATH.
 * @param {string[]} names
 */
export function which(...names) {
  const folders = (process.env.PATH ?? '').split(delimiter);
  return names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
}

/** @param {string} folder */
export function prependToPath(folder) {
  const others = (process.env.PATH ?? '').split(delimiter).filter((other) => other !== folder);
  process.env.PATH = [folder, ...others].join(delimiter);
}

/**
 * Runs a command's body. A failure is a message and an exit status, with no stack trace.
 * @param {() => Promise<void>} body
 */
export async function main(body) {
  try {
    await body();
  } catch (error) {
    say(`Failed: ${error instanceof Error ? error.message.trim() : error}`);
    process.exit(1);
  }
}
