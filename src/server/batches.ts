import type { Clock } from '../time.js';

/**
 * Runs queued work a batch at a time, and lets new connections in first. Node accepts only one in each turn of the
 * event loop, so with a batch in every turn the kernel's backlog would grow, and a health check would wait in it.
 */
export class Batches {
  #scheduled = false;
  #arriving = false;
  #ranAt = 0;

  /** However fast connections arrive, a batch runs after `longestDeferral`. `runBatch` returns whether work is left. */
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
    const deferred = this.#arriving && this.clock.elapsed() - this.#ranAt < this.longestDeferral;
    this.#scheduled = false;
    this.#arriving = false;
    if (deferred || this.runBatch()) this.schedule();
    if (!deferred) this.#ranAt = this.clock.elapsed();
  }
}
