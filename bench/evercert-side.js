// How `load.js` asks evercert: with the agent's own requests.
import { createSecureContext } from 'node:tls';
import { ROUTES } from '../dist/protocol/messages.js';
import { channelBinding, sealRequest } from '../dist/protocol/signing.js';
import { HANDSHAKE } from './client.js';
import { freshKey, Holder, makeTokens } from './holder.js';

/** Signs for the client's connection, and returns what sends the request. */
function prepare(client, body, keys) {
  client.binding ??= channelBinding(client.socket);
  const envelope = sealRequest(ROUTES.certificate, client.binding, { time: Date.now(), ...body }, keys);
  return () => client.request(ROUTES.certificate, envelope);
}

export async function evercertSide(server) {
  const [token] = await makeTokens(server.state, ['first.bench']);
  const first = new Holder(server.url, token);
  await first.enrol().finally(() => first.disconnect());
  const { bundle: root, holds } = first;
  const context = createSecureContext({ ...HANDSHAKE, ca: root });
  return {
    server,
    root,
    context,
    chainOf: (reply) => JSON.parse(reply).certificate,
    async enrolments(wanted) {
      const names = wanted.map(({ name }) => name);
      const tokens = await makeTokens(server.state, names);
      return wanted.map(({ name, key }, index) => {
        const identity = freshKey();
        const body = { proof: { type: 'token', token: tokens[index] }, seen: 0 };
        return { name, key, identity, prepare: (client) => prepare(client, body, { identity, key }) };
      });
    },
    holderOf: ({ name, identity }) => ({ name, identity, context }),
    renewal(name, key) {
      const body = { proof: { type: 'identity', name }, seen: holds.generation, holds };
      return { name, key, prepare: (client, { identity }) => prepare(client, body, { identity, key }) };
    },
  };
}
