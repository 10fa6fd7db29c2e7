import type { Socket } from 'node:net';
import { type Clock, SECOND } from '../time.js';
import { Batches } from './batches.js';

/** Well within an agent's patience, so that no handshake is made for a client that is about to give up. */
const LONGEST_WAIT = 3 * SECOND;
/** Handshakes begin at least this often, however fast connections arrive. */
const LONGEST_DEFERRAL = 20;
/** Until the oldest has waited this long the server is keeping up, and serves in order. */
const KEEPING_UP = SECOND;
const BATCH = 2;
/** A queue this short is a stalled process and no crowd, so nobody in it is turned away. */
const CROWD = 256;

/**
 * Decides whose TLS handshake is next. The kernel hands connections over oldest first, so a server that shook hands with
 * each in turn would, once behind, serve only clients that have left. This one accepts first, which is cheap, and when
 * behind serves the newest. Those that it has no time for are closed, and try again after their pause.
 */
export class HandshakeQueue {
  readonly #waiting: { socket: Socket; since: number }[] = [];
  readonly #batches: Batches;

  constructor(
    private readonly clock: Clock,
    private readonly start: (socket: Socket) => void,
  ) {
    this.#batches = new Batches(clock, LONGEST_DEFERRAL, () => this.#serveBatch());
  }

  noteArrival(): void {
    this.#batches.noteArrival();
  }

  add(socket: Socket): void {
    this.#waiting.push({ socket, since: this.clock.elapsed() });
    this.#batches.schedule();
  }

  #serveBatch(): boolean {
    const now = this.clock.elapsed();
    const waiting = this.#waiting;
    while (waiting.length > CROWD && now - (waiting[0]?.since ?? now) > LONGEST_WAIT) waiting.shift()?.socket.destroy();
    const behind = waiting.length > CROWD && now - (waiting[0]?.since ?? now) >= KEEPING_UP;
    for (const { socket } of waiting.splice(behind ? -BATCH : 0, BATCH)) if (!socket.destroyed) this.start(socket);
    return waiting.length > 0;
  }
}
