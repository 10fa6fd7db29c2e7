import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { LONGEST_DEFERRAL, Lockstep, STRIDE } from '../../src/server/lockstep.js';
import { manualClock } from '../support/clock.js';

test('a crowd goes in order and a batch at a time, so that the event loop keeps turning', async () => {
  const lockstep = new Lockstep(manualClock());
  const gone = [];
  const crowd = Array.from({ length: 2 * STRIDE + 1 }, (_, index) => index);
  for (const index of crowd) lockstep.next().then(() => gone.push(index));
  for (const count of [STRIDE, 2 * STRIDE, crowd.length]) {
    await nextTurn();
    expect(gone).toEqual(crowd.slice(0, count));
  }
  await lockstep.next();
});

test('requests wait while connections are being accepted, but not for ever', async () => {
  const clock = manualClock();
  const lockstep = new Lockstep(clock);
  let gone = false;
  lockstep.next().then(() => {
    gone = true;
  });
  for (let arrivals = 0; arrivals < 5; arrivals++) {
    lockstep.noteArrival();
    await nextTurn();
  }
  expect(gone).toBe(false);
  lockstep.noteArrival();
  await clock.advance(LONGEST_DEFERRAL);
  expect(gone).toBe(true);
});
