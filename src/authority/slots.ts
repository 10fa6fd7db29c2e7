import { type EvercertError, tryLater } from '../errors.js';
import { type Clock, SECOND } from '../time.js';

export interface Queueing {
  readonly clock: Clock;
  /** Whoever has waited longer than this when its turn comes is turned away, since its sender will soon give up. */
  readonly patience: number;
  readonly mostWaiting: number;
}

/** Bounds how many requests wait on somebody else's server, so that it is not swamped and cannot crowd out other work. */
export class Slots {
  #taken = 0;
  readonly #waiting: { readonly until: number; readonly admit: (admitted: boolean) => void }[] = [];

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
    if (!this.queueing || this.#waiting.length >= this.queueing.mostWaiting) return false;
    const until = this.queueing.clock.elapsed() + this.queueing.patience;
    return new Promise((admit) => this.#waiting.push({ until, admit }));
  }

  #handOn(): void {
    const now = this.queueing?.clock.elapsed() ?? 0;
    for (let next = this.#waiting.shift(); next; next = this.#waiting.shift()) {
      next.admit(now <= next.until);
      if (now <= next.until) return;
    }
    this.#taken--;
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
