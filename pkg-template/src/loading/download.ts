// A download that goes on from where it was cut.
import { messageOf } from '../support/checks.js';
import { ignore, pause } from '../support/waiting.js';
import { checkStatus, CutError, declaredLength, Receiver, StatusError, type Transfer } from './body.js';

/** Tries in a row that bring nothing new. */
const MAX_STALLS = 3;
/** Tries in all, and one more for each stretch that has arrived: a long download may well be cut often. */
const MAX_TRIES = 8;
const BYTES_FOR_A_TRY = 32 << 20;
const FIRST_PAUSE_MS = 250;

/** What names this version of a file. `If-Range` takes no weak tag. */
function validatorOf({ headers }: Response): string | undefined {
  const tag = headers.get('etag');
  return (tag && !tag.startsWith('W/') ? tag : headers.get('last-modified')) ?? undefined;
}

/** Whether a partial response is the next piece of the same file. Another origin may hide its `Content-Range`. */
function continues(response: Response, { loaded, total }: Receiver, validator: string | undefined): boolean {
  const [, start, size] = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(response.headers.get('content-range') ?? '') ?? [];
  const isNext = start
    ? Number(start) === loaded && (!total || size === '*' || Number(size) === total)
    : total !== undefined && declaredLength(response) === total - loaded;
  return isNext && !response.headers.has('content-encoding') && (validatorOf(response) ?? validator) === validator;
}

const isPassing = (status: number): boolean => status >= 500 || status === 408 || status === 429;

export async function download(url: string, transfer: Transfer): Promise<Uint8Array[]> {
  const { signal, fetch: request = fetch } = transfer;
  let receiver = new Receiver(transfer);
  let validator: string | undefined;
  // Another origin must allow `If-Range`, though not `Range`. Without it, the answer's own validator has to do.
  let mayAskIf = true;

  /** Gives the cause if the file is not yet whole. */
  async function receive(response: Response, isResumed: boolean): Promise<string | undefined> {
    if (isResumed && (response.status === 206 || response.status === 416)) {
      const isSame = response.status === 206 && (mayAskIf || validatorOf(response) !== undefined);
      if (!isSame || !continues(response, receiver, validator)) {
        response.body?.cancel().catch(ignore);
        validator = undefined;
        return 'the server could not send the rest';
      }
    } else {
      [receiver, validator] = [new Receiver(transfer, declaredLength(checkStatus(response))), validatorOf(response)];
    }
    const cut = await receiver.drain(response);
    // A hidden encoding can be longer than the file, and there the browser itself notices a short body.
    const isExact = response.type !== 'cors' || response.status === 206;
    const size = Number(/\/(\d+)$/.exec(response.headers.get('content-range') ?? '')?.[1]) || receiver.total;
    return cut ?? (isExact && size && receiver.loaded < size ? 'it ended early' : undefined);
  }

  async function retry(): Promise<string | undefined> {
    const headers: Record<string, string> = {};
    if (validator && receiver.loaded > 0) headers.Range = `bytes=${receiver.loaded}-`;
    if (headers.Range && mayAskIf) headers['If-Range'] = validator!;
    let response: Response;
    try {
      response = await request(url, { signal, headers });
    } catch (error) {
      if (headers.Range) mayAskIf = !mayAskIf;
      return messageOf(error);
    }
    return receive(response, 'Range' in headers).catch((error: unknown) => {
      if (!(error instanceof StatusError)) throw error;
      if (isPassing(error.status)) return error.message;
      throw new CutError(receiver, `then the server answered with ${error.message}`);
    });
  }

  let cut = await receive(await request(url, { signal }), false);
  for (let [tries, stalls, furthest] = [1, 0, 0]; cut !== undefined; tries++) {
    stalls = receiver.loaded > furthest ? 0 : stalls + 1;
    furthest = Math.max(furthest, receiver.loaded);
    if (stalls >= MAX_STALLS || tries >= MAX_TRIES + furthest / BYTES_FOR_A_TRY) throw new CutError(receiver, cut);
    await pause(FIRST_PAUSE_MS * 3 ** stalls, signal);
    cut = await retry();
  }
  return receiver.finish();
}
