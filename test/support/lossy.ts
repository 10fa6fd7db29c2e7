import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { onTestFinished } from 'vitest';

/**
 * A TCP relay to a TLS server on loopback. After `loseAt(n)`, the nth TLS record in either direction is not passed on,
 * `onLoss` runs, and the connection is cut. All that follows passes. Only connections opened after the call count, since
 * an earlier one may still be sending its closing alert.
 */
export async function lossyRelay(port, onLoss = () => undefined) {
  const sockets = new Set();
  let latest = { left: 0 };
  const server = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    const cut = () => {
      near.destroy();
      far.destroy();
    };
    const countdown = latest;
    let losing = false;
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      let buffered = Buffer.alloc(0);
      sockets.add(from.setNoDelay());
      from.on('error', cut).on('end', () => losing || to.end());
      from.on('data', (chunk) => {
        buffered = Buffer.concat([buffered, chunk]);
        while (!losing && buffered.length >= 5 && buffered.length >= 5 + buffered.readUInt16BE(3)) {
          const record = buffered.subarray(0, 5 + buffered.readUInt16BE(3));
          buffered = buffered.subarray(record.length);
          losing = countdown === latest && --countdown.left === 0;
          relay.lost ||= losing;
          if (losing) Promise.resolve(onLoss()).then(cut);
          else to.write(record);
        }
      });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const relay = {
    url: `https://127.0.0.1:${server.address().port}`,
    lost: false,
    loseAt(n) {
      latest = { left: n };
      relay.lost = false;
    },
  };
  return relay;
}
