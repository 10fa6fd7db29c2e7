import { join } from 'node:path';
import { expect, test } from 'vitest';
import { run } from '../support/processes.js';

async function youngMegabytes(flags, env = {}) {
  const { code, stdout } = await run(process.execPath, [...flags, join(import.meta.dirname, 'survivors.js')], { env });
  expect(code).toBe(0);
  return Number(stdout);
}

test('the young generation stops near 16 MB, except on a Node whose flags we do not know', async () => {
  expect((await youngMegabytes([])) < 24).toBe(Number.parseInt(process.versions.node, 10) <= 24);
});

test("an operator's own heap flag is left to work", async () => {
  expect(await youngMegabytes(['--max-semi-space-size=64'])).toBeGreaterThan(24);
  expect(await youngMegabytes([], { NODE_OPTIONS: '--max_semi_space_size=64' })).toBeGreaterThan(24);
});
