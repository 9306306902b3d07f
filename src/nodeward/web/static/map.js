// Every node by what it is doing: named links for a small pool, and one canvas for a large one.

import { h } from "./dom.js";
import { LOOKS, badge, card, choice, expiry, key, nodeAddress, number, plural, prose, quiet, tone } from "./parts.js";
import { matcher } from "./match.js";

const MOST_NAMED = 64;
const MOST_MATCHES = 48;
const grids = new WeakMap();

export function nodeMap({ map, now, out_of_service: closed }, view) {
  const counts = Object.fromEntries(Object.keys(LOOKS).map((look) => [look, 0]));
  for (const pool of map) for (const look of pool.looks) counts[look] += 1;
  const filter = (look) => choice("look", view.look === look ? "" : look, view.look === look,
    key(tone(look), `${LOOKS[look]} `, h("b", {}, number(counts[look]))));
  const legend = h("div", { class: "legend" }, Object.keys(LOOKS).map(filter));
  return card("nodes", "Nodes", legend, map.map((pool) => poolMap(pool, view)),
    closed?.groups.length > 0 && h("ul", { class: "causes" }, closed.groups.map((group) => cause(group, now)),
      closed.more > 0 && h("li", { class: "quiet" }, `and ${plural(closed.more, "more node")}; a node's page gives its reason`)));
}

const cause = ({ nodes, text, until, busy }, now) => h("li", {}, h("b", {}, nodes), " ",
  busy && badge("warn", "jobs still run"),
  h("span", { class: "quiet" }, prose(text), until && ["; ", expiry(until, now)]));

export const nodeChip = (name, look, faded) => h("a", {
  class: `node ${tone(look)}${faded ? " faded" : ""}`, href: nodeAddress(name), title: LOOKS[look],
}, name);

function wanted(pool, index, view) {
  return (!view.look || pool.looks[index] === view.look) && matcher(view.find)(pool.names[index], pool.pool);
}

function poolMap(pool, view) {
  const chip = (index) => nodeChip(pool.names[index], pool.looks[index], !wanted(pool, index, view));
  const all = [...pool.names.keys()];
  const title = h("h3", {}, pool.pool, h("span", { class: "quiet" }, ` ${plural(all.length, "node")}`));
  if (all.length <= MOST_NAMED) return [title, h("div", { class: "chips" }, all.map(chip))];
  const matches = view.look ? all.filter((index) => wanted(pool, index, view)) : [];
  const more = matches.length > MOST_MATCHES && quiet(`and ${number(matches.length - MOST_MATCHES)} more`);
  return [
    title,
    h("canvas", { id: `map-${pool.pool}`, role: "img", "aria-label": `The nodes of ${pool.pool}` }),
    h("div", { class: "chips" }, matches.slice(0, MOST_MATCHES).map(chip), more),
  ];
}

export function paintMaps({ map }, view) {
  const style = getComputedStyle(document.documentElement);
  const colours = Object.fromEntries(Object.keys(LOOKS).map((l) => [l, style.getPropertyValue(`--${tone(l)}`)]));
  for (const pool of map) {
    const canvas = document.getElementById(`map-${pool.pool}`);
    if (canvas) paint(canvas, pool, view, colours);
  }
}

function paint(canvas, pool, view, colours) {
  const width = canvas.clientWidth;
  const cell = Math.max(4, Math.min(20, Math.floor(Math.sqrt((width * 420) / pool.names.length))));
  const columns = Math.max(1, Math.floor(width / cell));
  const height = Math.ceil(pool.names.length / columns) * cell;
  const size = cell - (cell > 11 ? 2 : 1);
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (let index = 0; index < pool.names.length; index++) {
    pen.globalAlpha = wanted(pool, index, view) ? 1 : 0.15;
    pen.fillStyle = colours[pool.looks[index]];
    pen.fillRect((index % columns) * cell, Math.floor(index / columns) * cell, size, size);
  }
  grids.set(canvas, { pool, cell, columns });
}

export function nodeAt({ target, offsetX, offsetY }) {
  const grid = grids.get(target);
  if (!grid || offsetX >= grid.columns * grid.cell) return null;
  const index = Math.floor(offsetY / grid.cell) * grid.columns + Math.floor(offsetX / grid.cell);
  const name = grid.pool.names[index];
  return name ? { name, look: LOOKS[grid.pool.looks[index]] } : null;
}
