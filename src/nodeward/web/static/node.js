// One node's page: what it is doing and why, its timeline, and the logs saved from its machines.

import { h } from "./dom.js";
import { eventRows } from "./lists.js";
import { LOOKS, card, choice, expiry, prose, quiet, seconds, span, tone } from "./parts.js";

export const back = () => h("a", { id: "back", href: "#" }, "← All pools");

export function nodePage(name, node, logs, now) {
  if (!node || node.error) return card("node", name, null, quiet(node?.error ?? "Loading…"));
  const machineOf = (event) => h("span", { class: "quiet" }, event.machine);
  return [
    card("node", name, h("span", { class: `node ${tone(node.look)}` }, LOOKS[node.look]),
      node.reasons.map((text) => h("p", {}, prose(text))),
      node.until && h("p", {}, "It is kept out of service ", expiry(node.until, now), "."),
      node.machines.length ? node.machines.map((machine) => facts(machine, now)) : pairs({ Pool: node.pool })),
    card("timeline", "Timeline", h("span", { class: "quiet" }, "newest first"), eventRows(node.events, machineOf)),
    saved(logs),
  ];
}

function pairs(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return h("dl", {}, known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))));
}

function facts({ pool, id, phase, since, offering, instance, address }, now) {
  const lasting = `${phase} for ${span(now - seconds(since))}`;
  return pairs({ Pool: pool, Machine: id, Phase: lasting, Offering: offering, Instance: instance, Address: address });
}

function saved(logs) {
  if (!logs || logs.error) return card("logs", "Saved logs", null, quiet(logs?.error ?? "Loading…"));
  const machines = [logs.machine, ...logs.others].sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  const plain = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").trimEnd() || "(empty)";
  return card("logs", "Saved logs",
    h("div", { class: "switch" }, machines.map((id) => choice("machine", id, id === logs.machine, id))),
    Object.entries(logs.files).map(([file, text]) => [h("h3", {}, file), h("pre", { tabindex: 0 }, plain(text))]));
}
