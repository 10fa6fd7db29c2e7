import { hash } from 'node:crypto';
import { usage } from '../errors.js';

export interface Token {
  readonly kind: 'machine' | 'group';
  /** The machine or the group that the token is for. */
  readonly name: string;
  readonly pin: string;
  readonly secret: Buffer;
}

export const SECRET_BYTES = 32;
const PREFIX = 'evercert1_';
const KINDS = ['machine', 'group'] as const;
const PIN_END = 1 + 32;
const SECRET_END = PIN_END + SECRET_BYTES;
const CHECK_BYTES = 4;

export function encodeToken({ kind, name, pin, secret }: Token): string {
  const pinBytes = Buffer.from(pin.replace('sha256:', ''), 'hex');
  const body = Buffer.concat([Buffer.of(KINDS.indexOf(kind)), pinBytes, secret, Buffer.from(name)]);
  const check = Buffer.from(hash('sha256', body), 'hex').subarray(0, CHECK_BYTES);
  return PREFIX + Buffer.concat([body, check]).toString('base64url');
}

/** Takes a token as it may come out of a file or a mail: with quotes around it, or white space anywhere. */
export function parseToken(text: string): Token {
  const bad = (why: string): Error =>
    usage('BAD_TOKEN', `the token ${why}`, 'copy the whole line that `evercert token` printed, or make a new one');
  const bare = text.replace(/\s/g, '').replace(/^(["'])(.*)\1$/, '$2');
  if (bare === '') throw bad('is empty');
  if (!bare.startsWith(PREFIX)) throw bad(`does not begin with ${PREFIX}`);
  const bytes = Buffer.from(bare.slice(PREFIX.length), 'base64url');
  const kind = KINDS[bytes[0] ?? -1];
  if (kind && bytes.length > SECRET_END + CHECK_BYTES) {
    const token = {
      kind,
      pin: `sha256:${bytes.toString('hex', 1, PIN_END)}`,
      secret: bytes.subarray(PIN_END, SECRET_END),
      name: bytes.toString('utf8', SECRET_END, bytes.length - CHECK_BYTES),
    };
    if (encodeToken(token) === bare) return token;
  }
  throw bad('is cut short or mistyped');
}

/** What either side stores in place of a token. */
export function tokenHash({ secret }: Token): string {
  return hash('sha256', secret);
}
