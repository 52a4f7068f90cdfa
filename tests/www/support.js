// Using the demo as a visitor does.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { demoParts, servingOf } from '../../scripts/demo/site.js';
import { generated, inRoot, PACKAGE, useSite } from '../support/index.js';

export const PARTS = await demoParts({ pkg: PACKAGE });
export const FIXTURES = await generated('demo', inRoot('tests', 'www', 'fixtures.py'));

const AXE = readFileSync(inRoot('node_modules', 'axe-core', 'axe.min.js'), 'utf8');

/** The demo as `npm start` serves it. */
export function useDemo({ routes, ...options } = {}) {
  const serving = servingOf(PARTS);
  return useSite({ ...serving, routes: { ...serving.routes, ...routes }, ...options });
}

export const PHONE = { width: 390, height: 720 };

/** A page that lasts for the test `t`, which fails if the page throws. */
export async function visit(t, site, path, prepare = () => {}) {
  const page = await site.open({ entry: null });
  const errors = [];
  page.on('pageerror', ({ message }) => errors.push(message));
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])));
  await prepare(page);
  await page.goto(site.url + path);
  return page;
}

export const textOf = (page, selector) => page.$eval(selector, (element) => element.textContent);
export const textsOf = (page, selector) => page.$$eval(selector, (all) => all.map((element) => element.textContent));

export const factsOf = async (page, selector) =>
  Object.fromEntries(
    await page.$$eval(`${selector} .facts div`, (all) =>
      all.map(({ children }) => [...children].map((part) => part.textContent)),
    ),
  );

/** Does `action`, waits for the task that it starts to end as `expected`, and gives the task's message. */
export async function outcome(page, task, action, expected = 'done') {
  if (action) {
    await page.$eval(task, (root) => delete root.dataset.state);
    await action();
  }
  await page.waitForSelector(`${task}:is([data-state=done], [data-state=failed], [data-state=cancelled])`);
  const message = (await textsOf(page, `${task} p`)).join('');
  assert.equal(await page.$eval(task, (root) => root.dataset.state), expected, message);
  return message;
}

/** Waits until an element's text matches. */
export const untilText = (page, selector, pattern) =>
  page.waitForFunction(
    (selector, source) => new RegExp(source).test(document.querySelector(selector)?.textContent ?? ''),
    { polling: 'mutation' },
    selector,
    pattern.source,
  );

/** The workers that run a module of www/inference. */
export const workersOf = (page, module) => page.workers().filter((worker) => worker.url().endsWith(`?${module}`));

export async function untilEnded(page, worker) {
  while (page.workers().includes(worker)) await new Promise((resolve) => page.once('workerdestroyed', resolve));
}

/** Each of these is wholly on the screen. */
export async function assertInView(page, ...selectors) {
  for (const selector of selectors) {
    const { top, bottom } = await page.$eval(selector, (element) => element.getBoundingClientRect().toJSON());
    assert.ok(top >= 0 && top < bottom && bottom <= page.viewport().height, `${selector} spans ${top} to ${bottom}`);
  }
}

/** Presses a button that copies a report, and gives the clipboard's text. */
export async function copyReport(page, container) {
  const permissions = ['clipboard-read', 'clipboard-sanitized-write'];
  await page.browserContext().overridePermissions(new URL(page.url()).origin, permissions);
  await press(page, `${container} .report button`);
  await untilText(page, `${container} .report [role=status]`, /^Copied/);
  return page.evaluate(() => navigator.clipboard.readText());
}

/** Presses a button by keyboard. */
export async function press(page, selector) {
  await page.waitForSelector(selector, { visible: true });
  await page.focus(selector);
  await page.keyboard.press(' ');
}

/** Replaces a field's text in one edit, as pasting does. */
export async function fill(page, selector, text) {
  await page.focus(selector);
  await page.$eval(selector, (field) => field.select());
  await (text ? page.keyboard.sendCharacter(text) : page.keyboard.press('Backspace'));
}

export const chooseFiles = async (page, input, ...names) =>
  (await page.$(input)).uploadFile(...names.map((name) => join(FIXTURES, name)));

/** Drags files or folders in from the desktop. */
export async function drop(page, ...names) {
  const data = { items: [], files: names.map((name) => join(FIXTURES, name)), dragOperationsMask: 1 };
  await page.mouse.dragEnter({ x: 300, y: 300 }, data);
  await page.mouse.dragOver({ x: 300, y: 300 }, data);
  await page.mouse.drop({ x: 300, y: 300 }, data);
}

/** What the page shows now passes axe-core, wide and light and also narrow and dark, and never scrolls sideways. */
export async function assertUsable(page) {
  await page.evaluate(AXE);
  for (const [width, scheme] of [
    [320, 'dark'],
    [1200, 'light'],
  ]) {
    await page.setViewport({ width, height: 800 });
    await page.emulateMediaFeatures([{ name: 'prefers-color-scheme', value: scheme }]);
    const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ['violations'] }));
    assert.deepEqual(
      violations.map(({ id, nodes }) => `${id}: ${nodes.map(({ target }) => target)}`),
      [],
    );
    assert.equal(
      await page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth),
      0,
    );
  }
}
