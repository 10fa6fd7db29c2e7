import { type EvercertError, tryLater } from '../errors.js';
import { type Clock, SECOND } from '../time.js';
import { WOKEN } from './watchers.js';

export interface Queueing {
  readonly clock: Clock;
  /** Whoever has waited this long is turned away, while its sender is still there to hear it. */
  readonly patience: number;
  readonly mostWaiting: number;
}

/** Bounds how many requests wait on somebody else's server, so that it is not swamped and cannot crowd out other work. */
export class Slots {
  #taken = 0;
  readonly #waiting = new Set<AbortController>();

  /** Without `queueing`, a request that finds every slot taken is turned away at once. */
  constructor(
    private readonly most: number,
    private readonly what: string,
    private readonly queueing?: Queueing,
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
    if (!this.queueing || this.#waiting.size >= this.queueing.mostWaiting) return false;
    const turn = new AbortController();
    this.#waiting.add(turn);
    await this.queueing.clock.sleep(this.queueing.patience, turn.signal);
    return !this.#waiting.delete(turn);
  }

  #handOn(): void {
    const [next] = this.#waiting;
    if (next && this.#waiting.delete(next)) next.abort(WOKEN);
    else this.#taken--;
  }

  #busy(): EvercertError {
    const retryAfter = this.queueing?.patience ?? SECOND;
    return tryLater(
      'OVERLOADED',
      `the authority is busy with ${this.what}`,
      'the agent tries again by itself',
      retryAfter,
    );
  }
}
