// Reading a model into the wasm as it downloads, so that no copy of its weights waits in JavaScript.
import type * as Glue from '../../generated/core.js';
import type { Core } from '../engine/core.js';
import { failAfter } from '../support/errors.js';
import { type Address, isInMemory, streamFile, viewOf } from './files.js';
import type { Model } from './model.js';
import { ignore } from '../support/waiting.js';

/** Chunks that arrive before the wasm has started wait for it. */
async function takeIn(
  model: Model,
  source: Address | Blob | Response,
  starting: Promise<Core>,
  make: (core: Core) => Glue.Intake,
) {
  const opening = starting.then((core) => ({ core, intake: make(core) }));
  let pushed: Promise<unknown> = opening.catch(ignore);
  try {
    await streamFile(source, model.transfer(), (chunk) => {
      pushed = pushed.then(() => opening).then(({ core, intake }) => core.call(() => intake.push(chunk)));
      pushed.catch(ignore);
    });
    await pushed;
    return (await opening).intake;
  } catch (error) {
    pushed.then(async () => (await opening).intake.free()).catch(ignore);
    throw error;
  }
}

async function parse(model: Model, starting: Promise<Core>): Promise<Glue.Model> {
  const { source } = model;
  if (isInMemory(source)) return (await starting).call(({ Model }) => new Model(viewOf(source)));
  const intake = await takeIn(model, source, starting, (core) => core.call(({ Intake }) => Intake.forModel()));
  return (await starting).call(({ Model }) => Model.fromIntake(intake));
}

/** The parsed model with its external data. Its files cannot be read a second time. */
export async function streamModel(model: Model, starting: Promise<Core>): Promise<{ core: Core; parsed: Glue.Model }> {
  const [parsed, core] = await Promise.all([parse(model, starting), starting]);
  try {
    await model.eachExternalFile(
      core.call(() => parsed.externalFiles()),
      async (location, source) => {
        if (isInMemory(source)) return core.call(() => parsed.addFile(location, viewOf(source)));
        const intake = await takeIn(model, source, starting, () => core.call(() => parsed.intakeFor(location)));
        core.call(() => parsed.addIntake(location, intake));
      },
    );
    return { core, parsed };
  } catch (error) {
    failAfter(() => parsed.free(), error);
  }
}
