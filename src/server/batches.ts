import type { Clock } from '../time.js';

/** However fast connections arrive, queued work gets this much of the time. */
const LEAST_SHARE = 1 / 5;

/**
 * Runs queued work a batch at a time, and lets new connections in first. Node accepts only one in each turn of the
 * event loop, so with a batch in every turn the kernel's backlog would grow, and a health check would wait in it.
 */
export class Batches {
  #scheduled = false;
  #arriving = false;
  #ranAt = 0;
  #runsUntil = 0;

  /** Work is put off for `longestDeferral` at most. `runBatch` returns whether work is left. */
  constructor(
    private readonly clock: Clock,
    private readonly longestDeferral: number,
    private readonly runBatch: () => boolean,
  ) {}

  /** Call for each connection accepted: more may be behind it. */
  noteArrival(): void {
    this.#arriving = true;
  }

  /** Call when work is queued. */
  schedule(): void {
    if (!this.#scheduled) setImmediate(() => this.#turn());
    this.#scheduled = true;
  }

  #turn(): void {
    const now = this.clock.elapsed();
    if (now - this.#ranAt >= this.longestDeferral) {
      this.#runsUntil = now + (this.longestDeferral * LEAST_SHARE) / (1 - LEAST_SHARE);
    }
    const deferred = this.#arriving && now >= this.#runsUntil;
    this.#scheduled = false;
    this.#arriving = false;
    if (deferred || this.runBatch()) this.schedule();
    if (!deferred) this.#ranAt = this.clock.elapsed();
  }
}
