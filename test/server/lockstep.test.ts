import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Lockstep, STRIDE } from '../../src/server/lockstep.js';

test('a crowd goes in order and a batch at a time, so that the event loop keeps turning', async () => {
  const lockstep = new Lockstep();
  const gone = [];
  const crowd = Array.from({ length: 2 * STRIDE + 1 }, (_, index) => index);
  for (const index of crowd) lockstep.next().then(() => gone.push(index));
  for (const count of [STRIDE, 2 * STRIDE, crowd.length]) {
    await nextTurn();
    expect(gone).toEqual(crowd.slice(0, count));
  }
  await lockstep.next();
});
