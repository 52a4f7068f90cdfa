// node dawn.js FOLDER_URL PATTERN: checks kernels on Dawn, in a process of its own since Dawn never lets one end.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { PACKAGE } from '../../scripts/lib/site.js';
import { installDawn } from '../../scripts/setup/dawn.js';
import { checkKernels, spy } from './page.js';

await installDawn();
globalThis.ort = await import(pathToFileURL(join(PACKAGE, 'index.js')).href);
const { shaders } = spy();
const faults = await checkKernels(process.argv[2], {}, process.argv[3]);
const report = { faults, usesF16: shaders.some((shader) => shader.includes('enable f16')) };
process.stdout.write(JSON.stringify(report), () => process.exit());
