import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { CROWD, Intake } from '../../src/server/intake.js';
import { manualClock } from '../support/clock.js';
import { until } from '../support/until.js';

test('a crowd on open connections is read a part in each turn, and other clients do not wait for it', async () => {
  const intake = new Intake(manualClock());
  const read = [];
  const server = createServer(({ url, socket }, response) => {
    if (url === '/agent') intake.noteRequest(socket);
    read.push(url);
    response.end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  server.keepAliveTimeout = 0;

  const paths = [...Array(3 * CROWD).fill('/agent'), '/health'];
  const clients = paths.map(() => connect(server.address().port, '127.0.0.1').resume());
  const askAll = () => {
    read.length = 0;
    for (const [index, client] of clients.entries()) client.write(`GET ${paths[index]} HTTP/1.1\r\nhost: x\r\n\r\n`);
  };
  for (const client of clients) client.on('error', () => undefined);
  askAll();
  await until(() => read.length === paths.length);

  for (let crowd = 0; crowd < 2; crowd++) {
    // Long enough for every connection to be resumed.
    for (let turn = 0; turn < 20; turn++) await nextTurn();
    askAll();
    const perTurn = [];
    while (read.length < paths.length) {
      const before = read.length;
      await nextTurn();
      perTurn.push(read.length - before);
    }
    expect(Math.max(...perTurn)).toBeLessThanOrEqual(CROWD + 1);
    expect(read.indexOf('/health')).toBeLessThan(2 * CROWD);
  }
});
