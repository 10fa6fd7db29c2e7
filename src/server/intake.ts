import type { Duplex } from 'node:stream';
import type { Clock } from '../time.js';
import { Batches } from './batches.js';
import { LONGEST_DEFERRAL } from './lockstep.js';

/** More requests than this in one turn of the event loop are a crowd. */
export const CROWD = 128;
/** More than a batch of certificates, so that a crowd too large to serve is still told when to come back. */
const RESUMED_PER_TURN = 64;

/**
 * Bounds how many agents' requests are read in one turn of the event loop. Node reads every connection that has
 * something before it does anything else, and even turning 10,000 requests away takes seconds. So once a crowd shows,
 * all agents' connections are paused, and then resumed in order, some in each turn. Other clients are never paused.
 */
export class Intake {
  readonly #reading = new Set<Duplex>();
  readonly #paused = new Set<Duplex>();
  readonly #batches: Batches;
  #requests = 0;

  constructor(clock: Clock) {
    this.#batches = new Batches(clock, LONGEST_DEFERRAL, () => this.#resumeBatch());
  }

  noteArrival(): void {
    this.#batches.noteArrival();
  }

  /** Call for each request by an agent. */
  noteRequest(socket: Duplex): void {
    if (!this.#reading.has(socket) && !this.#paused.has(socket)) {
      this.#reading.add(socket);
      socket.on('close', () => this.#reading.delete(socket) || this.#paused.delete(socket));
    }
    if (++this.#requests === 1) {
      setImmediate(() => {
        this.#requests = 0;
      });
    } else if (this.#requests === CROWD) {
      for (const each of this.#reading) this.#paused.add(each.pause());
      this.#reading.clear();
      this.#batches.schedule();
    }
  }

  #resumeBatch(): boolean {
    let room = RESUMED_PER_TURN;
    for (const socket of this.#paused) {
      if (room-- === 0) break;
      this.#paused.delete(socket);
      this.#reading.add(socket.resume());
    }
    return this.#paused.size > 0;
  }
}
