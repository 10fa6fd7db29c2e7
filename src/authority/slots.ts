import { type EvercertError, tryLater } from '../errors.js';
import { type Clock, SECOND } from '../time.js';
import { WOKEN } from './watchers.js';

const LATEST_RETURN = 15 * SECOND;
/** About what a certificate takes. */
const SPACING = 1;

/** For requests that may come from a whole fleet at once. */
export interface Crowd {
  readonly clock: Clock;
  /** How long one may wait for a slot, and the least pause for one that is turned away. */
  readonly patience: number;
  readonly mostWaiting: number;
}

/** Bounds how many requests are at work, so that they swamp no server and crowd out no other work. */
export class Slots {
  #taken = 0;
  #bookedUntil = Number.NEGATIVE_INFINITY;
  readonly #waiting = new Set<AbortController>();

  /** Without `crowd`, a request that finds every slot taken is turned away at once, for a second. */
  constructor(
    private readonly most: number,
    private readonly what: string,
    private readonly crowd?: Crowd,
  ) {}

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (this.#taken < this.most) this.#taken++;
    else if (!(await this.#wait())) throw this.#busy();
    try {
      return await work();
    } finally {
      this.#handOn();
    }
  }

  /** Resolves with whether a slot was handed over. */
  async #wait(): Promise<boolean> {
    if (!this.crowd || this.#waiting.size >= this.crowd.mostWaiting) return false;
    const turn = new AbortController();
    this.#waiting.add(turn);
    await this.crowd.clock.sleep(this.crowd.patience, turn.signal);
    return !this.#waiting.delete(turn);
  }

  #handOn(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next.abort(WOKEN);
    } else this.#taken--;
  }

  #busy(): EvercertError {
    const message = `the authority is busy with ${this.what}`;
    return tryLater(
      'OVERLOADED',
      message,
      'the agent tries again by itself',
      this.crowd ? this.#book(this.crowd) : SECOND,
    );
  }

  /** Given one and the same pause, a crowd returns as a crowd, and refusing it again takes the time meant for serving it. */
  #book({ clock, patience }: Crowd): number {
    const now = clock.elapsed();
    const pause = Math.min(Math.max(this.#bookedUntil + SPACING - now, patience), LATEST_RETURN);
    this.#bookedUntil = now + pause;
    return pause;
  }
}
