import { CONFIG_MAPS, keyOf, MUTATING_WEBHOOKS } from '../../../dist/kubernetes/resources.js';
import { RELEASE } from './release.js';

const PLACES = [
  { resource: CONFIG_MAPS, name: 'evercert-ca', bundlesIn: ({ data }) => [data['ca.crt']] },
  {
    resource: MUTATING_WEBHOOKS,
    name: RELEASE.name,
    bundlesIn: ({ webhooks }) => webhooks.map(({ clientConfig }) => clientConfig.caBundle),
  },
];

/**
 * Follows every write of a bundle until `signal` aborts. Rotations only go forward, so an object that returns to a
 * bundle that it had left was written from a stale view, however soon that was put right.
 */
export async function followBundles({ api, run }, signal) {
  const histories = new Map();
  const follow = async ({ resource, name, bundlesIn }) => {
    const note = (object) => {
      const [key, bundle] = [`${resource.kind} ${keyOf(object.metadata)}`, bundlesIn(object).join()];
      const history = histories.get(key) ?? [];
      if (history.at(-1) === bundle) return;
      run.check(!history.includes(bundle), `${key} went back to an earlier bundle`);
      if (history.length > 0) run.count('changes of a bundle seen');
      histories.set(key, [...history, bundle]);
    };
    const selection = { fieldSelector: `metadata.name=${name}` };
    let { items, resourceVersion } = await api.list(resource, selection);
    items.forEach(note);
    const event = ({ type, object }) => {
      resourceVersion = object.metadata.resourceVersion;
      if (type === 'ADDED' || type === 'MODIFIED') note(object);
    };
    const watch = async () => {
      while (!signal.aborted) await api.watch(resource, selection, resourceVersion, { opened() {}, event }, signal);
    };
    watch().catch((error) => signal.aborted || run.fail(`the bundles could not be followed: ${error.message}`));
  };
  await Promise.all(PLACES.map(follow));
}
