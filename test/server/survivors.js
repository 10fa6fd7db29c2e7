// Makes objects that outlive a collection, which is what grows V8's young generation. Prints its largest size in MB.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { getHeapSpaceStatistics } from 'node:v8';
import { keepHeapLean } from '../../dist/server/heap.js';

keepHeapLean();
const alive = [];
let largest = 0;
for (let turn = 0; turn < 4000; turn++) {
  alive[turn % 1000] = Array.from({ length: 1000 }, (_, index) => ({ index }));
  largest = Math.max(largest, getHeapSpaceStatistics().find((space) => space.space_name === 'new_space').space_size);
  await nextTurn();
}
console.log(largest / 2 ** 20);
