import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { closeAll, LISTENERS, listenWide } from '../../src/server/listeners.js';
import { until } from '../support/until.js';

const [major, minor] = process.versions.node.split('.').map(Number);
const sharesPorts = process.platform === 'linux' && major * 100 + minor >= 2212 && major * 100 + minor !== 2300;

async function listening(port = 0) {
  const accepted = [];
  const server = createServer((socket) => accepted.push(socket.on('error', () => undefined)));
  const { bound, listeners } = await listenWide(server, { host: '127.0.0.1', port });
  onTestFinished(() => {
    for (const socket of accepted) socket.destroy();
    return closeAll(listeners);
  });
  return { port: Number(bound.split(':')[1]), listeners, accepted };
}

test('a backlog is accepted many at a time where a port can be shared, and all of it anywhere', async () => {
  const { port, listeners, accepted } = await listening();
  expect(listeners).toHaveLength(sharesPorts ? LISTENERS : 1);
  // This process stands still meanwhile, so the connections wait in the kernel.
  const crowd = `let left = 100;
    for (let i = 0; i < 100; i++) net.connect(${port}, '127.0.0.1', () => --left || process.exit());`;
  execFileSync(process.execPath, ['-e', crowd]);
  await nextTurn();
  await nextTurn();
  expect(accepted.length).toBeGreaterThan(sharesPorts ? 30 : 0);
  await until(() => accepted.length === 100);
});

test('a second server is refused the port, though both would share', async () => {
  const { port } = await listening();
  await expect(listening(port)).rejects.toMatchObject({ code: 'ADDRESS_IN_USE' });
});

test('closing refuses new connections at once, and waits for every open one', async () => {
  const { port, listeners, accepted } = await listening();
  const clients = Array.from({ length: 10 }, () => connect(port, '127.0.0.1').resume());
  await until(() => accepted.length === clients.length);
  const closed = closeAll(listeners).then(() => accepted.filter(({ destroyed }) => destroyed).length);
  const [error] = await once(connect(port, '127.0.0.1'), 'error');
  expect(error.code).toBe('ECONNREFUSED');
  for (const client of clients) client.end();
  expect(await closed).toBe(clients.length);
});
