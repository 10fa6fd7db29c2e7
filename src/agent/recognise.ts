// Whether the server at the other end is our authority. Host names and the bundle play no part: only the pins do.
import type { X509Certificate } from 'node:crypto';
import { type EvercertError, refused, tryLater } from '../errors.js';
import { namesOf, pinOf, validityOf } from '../pki/inspect.js';
import { isAuthorityId } from '../pki/names.js';
import { CLOCK_TOLERANCE, describeSkew } from '../protocol/messages.js';

export function untrusted(server: string, why: string): EvercertError {
  const hint = 'nothing was sent to it; check the address, and that the token or directory is from this authority';
  return refused('UNTRUSTED_AUTHORITY', `${server} is not the authority that we are pinned to: ${why}`, hint);
}

/** The pin of the key that signed the server's certificate, provided that this certificate is an authority's. */
export function signerPin(server: string, [leaf, issuer]: readonly X509Certificate[]): string {
  if (!leaf || !namesOf(leaf).uris.some(isAuthorityId)) {
    throw untrusted(server, "its certificate lacks an authority's SPIFFE ID");
  }
  if (!issuer || !leaf.verify(issuer.publicKey)) throw untrusted(server, 'it does not show who signed its certificate');
  return pinOf(issuer);
}

export function checkDates(leaf: X509Certificate, now: number): void {
  const { notBefore, notAfter } = validityOf(leaf);
  if (now >= notBefore - CLOCK_TOLERANCE && now <= notAfter + CLOCK_TOLERANCE) return;
  const message = `${describeSkew(now - (now < notBefore ? notBefore : notAfter))} or more`;
  throw tryLater('CLOCK_SKEW', message, 'set the wrong clock and try again');
}
