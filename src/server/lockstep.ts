import type { Clock } from '../time.js';
import { Batches } from './batches.js';

/** Enough to keep the caches warm, and few enough to keep a turn of the event loop short. */
export const STRIDE = 32;
/** Several times what a batch takes on a busy machine, so that most of the time goes to emptying the kernel's backlog. */
export const LONGEST_DEFERRAL = 200;

/**
 * Lets waiting requests go in batches. Each `await` then hands over to the next of the batch, so they pass through every
 * step side by side while the processor still has that step's code in its caches. Taken one at a time, the same
 * requests cost a tenth more.
 */
export class Lockstep {
  readonly #waiting: (() => void)[] = [];
  readonly #batches: Batches;

  constructor(clock: Clock) {
    this.#batches = new Batches(clock, LONGEST_DEFERRAL, () => {
      for (const release of this.#waiting.splice(0, STRIDE)) release();
      return this.#waiting.length > 0;
    });
  }

  noteArrival(): void {
    this.#batches.noteArrival();
  }

  next(): Promise<void> {
    this.#batches.schedule();
    return new Promise((resolve) => this.#waiting.push(resolve));
  }
}
