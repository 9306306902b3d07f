// The results of a search, at the top of the page.

import { h } from "./dom.js";
import { jobGroups } from "./lists.js";
import { nodeChip } from "./map.js";
import { matcher } from "./match.js";
import { badge, card, number, plural, quiet } from "./parts.js";

const MOST_NODES = 48;

function matchingNodes({ map }, text) {
  const test = matcher(text);
  return map.flatMap(({ pool, names, looks }) => names.flatMap((name, i) => (test(name, pool) ? [{ name, look: looks[i] }] : [])));
}

// The node that Enter opens: the one with that name, or the only match of all.
export function onlyNode(data, text, found) {
  const nodes = matchingNodes(data, text);
  const alone = nodes.length === 1 && !found?.jobs?.total ? nodes[0] : null;
  return (nodes.find(({ name }) => name.toLowerCase() === text.toLowerCase()) ?? alone)?.name;
}

export function results(data, text, found) {
  const [nodes, jobs] = [matchingNodes(data, text), found?.jobs];
  const counts = [plural(nodes.length, "node"), jobs && plural(jobs.total, "job")].filter(Boolean).join(", ");
  const unknown = !data.trusted ? "Jobs need the token." : found ? "Jobs are unknown, until the scheduler can be read." : "Looking for jobs…";
  return card("found", `Matches for “${text}”`, badge("plain", counts),
    nodes.length > 0 && h("div", { class: "chips" }, nodes.slice(0, MOST_NODES).map(({ name, look }) => nodeChip(name, look)),
      nodes.length > MOST_NODES && quiet(`and ${number(nodes.length - MOST_NODES)} more`)),
    jobs?.total > 0 && jobGroups(jobs),
    !nodes.length && !jobs?.total && quiet(jobs ? "No node, and no job in the queue, matches." : `No node matches. ${unknown}`));
}
