import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { LONGEST_DEFERRAL, Lockstep, STRIDE } from '../../src/server/lockstep.js';
import { manualClock } from '../support/clock.js';

const present = { destroyed: false };

test('a crowd goes in order and a batch at a time, so that the event loop keeps turning', async () => {
  const lockstep = new Lockstep(manualClock());
  const gone = [];
  const crowd = Array.from({ length: 2 * STRIDE + 1 }, (_, index) => index);
  for (const index of crowd) lockstep.next(present).then(() => gone.push(index));
  for (const count of [STRIDE, 2 * STRIDE, crowd.length]) {
    await nextTurn();
    expect(gone).toEqual(crowd.slice(0, count));
  }
  await lockstep.next(present);
});

test('requests wait while connections are being accepted, but not for ever', async () => {
  const clock = manualClock();
  const lockstep = new Lockstep(clock);
  let gone = false;
  lockstep.next(present).then(() => {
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

test('connections that never stop arriving leave requests a fifth of the time', async () => {
  let now = 0;
  const lockstep = new Lockstep({ ...manualClock(), elapsed: () => now });
  let gone = 0;
  for (let index = 0; index < 100 * STRIDE; index++) lockstep.next(present).then(() => gone++);
  for (let turn = 0; turn < 250; turn++, now += 10) {
    lockstep.noteArrival();
    await nextTurn();
  }
  expect(gone / STRIDE / 250).toBeCloseTo(0.2, 1);
});

test('requests whose senders have left hold up nobody', async () => {
  const lockstep = new Lockstep(manualClock());
  const left = { destroyed: true };
  const gone = [];
  for (const sender of [...Array(10 * STRIDE).fill(left), present]) lockstep.next(sender).then(() => gone.push(sender));
  expect(lockstep.waitingFrom(left)).toBe(10 * STRIDE);
  await nextTurn();
  expect([gone.at(-1), lockstep.waitingFrom(left)]).toEqual([present, 0]);
});
