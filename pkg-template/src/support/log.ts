// Console output, filtered by the level of a run, of its session or of the page, whichever is set first.
import { env, LOG_LEVELS } from '../startup/env.js';

const VERBOSE = 0;
const INFO = 1;
const WARNING = 2;

interface LogOptions {
  logSeverityLevel?: number;
  logVerbosityLevel?: number;
}

const severityOf = (level: unknown): number =>
  typeof level === 'number' ? level : LOG_LEVELS.indexOf(level as 'verbose');

export class Log {
  constructor(
    private readonly prefix: string,
    private readonly severity: () => number,
    private readonly verbosity = 0,
  ) {}

  /** The log of a session or a run that is called `label`. */
  within(label: string | undefined, { logSeverityLevel, logVerbosityLevel }: LogOptions): Log {
    const severity = logSeverityLevel == null ? this.severity : () => logSeverityLevel;
    return new Log(label ? `${this.prefix}:${label}` : this.prefix, severity, logVerbosityLevel ?? this.verbosity);
  }

  get isVerbose(): boolean {
    return this.severity() <= VERBOSE;
  }

  /** Whether there should be a line for each node. */
  get isDetailed(): boolean {
    return this.verbosity > 0 && this.isVerbose;
  }

  verbose(message: string): void {
    this.write(VERBOSE, 'log', message);
  }

  info(message: string): void {
    this.write(INFO, 'info', message);
  }

  warn(message: string): void {
    this.write(WARNING, 'warn', message);
  }

  private write(severity: number, method: 'log' | 'info' | 'warn', message: string): void {
    if (severity >= this.severity()) console[method](`[${this.prefix}] ${message}`);
  }
}

export const pageLog = new Log('weft', () => (env.debug ? VERBOSE : severityOf(env.logLevel)));

/** What a session's log starts from. */
export const engineLog = new Log('weft', () =>
  env.debug ? VERBOSE : severityOf(env.wasm.loggingLevel ?? env.logLevel),
);
