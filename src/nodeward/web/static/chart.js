// Demand against machines, with the waiting jobs in a strip of their own below.

import { h, svg } from "./dom.js";
import { card, choice, clock, key, number, plural, quiet, span as length } from "./parts.js";

// The places in a sample. A count for each of LAYERS follows.
const [AT, DEMAND, WAITING, FIRST_LAYER] = [0, 1, 2, 3];
const LAYERS = [["busy", "busy"], ["idle", "idle"], ["booting", "booting"], ["ending", "draining, ending or out of service"]];
const SPANS = { 600: "10 min", 3600: "1 h", 86400: "24 h" };
const [LEFT, TOP, FLOOR, STRIP_TOP, STRIP_FLOOR, HEIGHT] = [46, 10, 170, 196, 228, 250];
// What the pointer is read against.
let drawn = null;

const stacked = (point, layers) => point.slice(FIRST_LAYER, FIRST_LAYER + layers).reduce((sum, n) => sum + n, 0);

// A round number, with a whole half, that is at least `value`.
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [10, 12, 16, 20, 30, 40, 60, 80, 100].map((step) => (step * unit) / 10).find((top) => top >= value && top % 2 === 0);
}

export function chart(data, view, width) {
  const { span, step, points: kept, gaps: all } = data.chart.find((series) => series.span === Number(view.span));
  const points = kept.filter((point) => point[AT] >= data.now - span);
  const gaps = all.filter(([, to]) => to > data.now - span);
  const spans = h("div", { class: "switch" }, Object.entries(SPANS).map(([to, label]) => choice("span", to, to === view.span, label)));
  const legend = h("div", { class: "legend" }, key("demand", "nodes needed, at least"), LAYERS.map(([kind, label]) => key(kind, label)),
    gaps.length > 0 && key("gap", "no data"));
  const body = points.length ? plot(points, gaps, { span, step }, data.now, width) : quiet("No samples yet.");
  const earlier = gaps.length > 1 && ` There ${gaps.length > 2 ? "are" : "is"} ${plural(gaps.length - 1, "earlier gap")}.`;
  return card("chart", "Demand and machines", spans, body, legend, gaps.length > 0 && quiet(describeGap(gaps.at(-1)), earlier));
}

const describeGap = ([from, to]) => `No data for ${length(to - from)}, until ${clock(to)}: the daemon was down, or its page was off.`;

// Each point lasts until the next, except in the gaps. A run is the steps between two gaps.
function runs(points, gaps, now) {
  const edges = [-Infinity, ...gaps.flat(), now];
  const steps = (since, until) => points
    .map((point, i) => ({ point, from: Math.max(point[AT], since), to: Math.min(points[i + 1]?.[AT] ?? now, until) }))
    .filter(({ from, to }) => from < to);
  return edges.flatMap((edge, i) => (i % 2 ? [] : [steps(edge, edges[i + 1])])).filter((run) => run.length);
}

function plot(points, gaps, { span, step }, now, width) {
  // A daemon that has just started has little to show, and that little gets the whole width.
  const start = Math.max(now - span, Math.min(points[0][AT], gaps[0]?.[0] ?? now, now - 30 * step));
  const x = (at) => (LEFT + ((Math.max(start, Math.min(at, now)) - start) / (now - start)) * (width - LEFT)).toFixed(1);
  const top = ceiling(Math.max(...points.map((point) => Math.max(point[DEMAND], stacked(point, LAYERS.length)))));
  const most = ceiling(Math.max(...points.map((point) => point[WAITING])));
  const y = (count) => FLOOR - (count / top) * (FLOOR - TOP);
  const low = (count) => STRIP_FLOOR - (count / most) * (STRIP_FLOOR - STRIP_TOP);
  const pieces = runs(points, gaps, now);
  const area = (kind, floor, height) => svg("path", { class: kind, d: pieces.map((run) => (
    `M${x(run[0].from)},${floor}${run.map(({ point, to }) => `V${height(point)}H${x(to)}`).join("")}V${floor}Z`)).join("") });
  // The line also breaks where the scheduler could not be read.
  const line = pieces.flatMap((run) => run.map(({ point, from, to }, i) => point[DEMAND] === null ? ""
    : `${i && run[i - 1].point[DEMAND] !== null ? "V" : `M${x(from)},`}${y(point[DEMAND])}H${x(to)}`));
  const gap = ([from, to]) => [
    svg("rect", { class: "gap", x: x(from), y: TOP, width: Math.max(2, x(to) - x(from)), height: STRIP_FLOOR - TOP }),
    x(to) - x(from) > 60 && svg("text", { x: x((Math.max(from, start) + to) / 2), y: TOP + 50, "text-anchor": "middle" }, "no data"),
  ];
  const rule = (height, label) => [
    svg("line", { x1: LEFT, x2: width, y1: height, y2: height }),
    svg("text", { x: LEFT - 8, y: height + 4, "text-anchor": "end" }, number(label)),
  ];
  const ticks = width > 600 ? [0, 0.25, 0.5, 0.75, 1] : [0, 0.5, 1];
  const tick = (share) => svg("text", {
    x: x(start + share * (now - start)), y: HEIGHT - 4, "text-anchor": { 0: "start", 1: "end" }[share] ?? "middle",
  }, clock(start + share * (now - start), step < 60));
  drawn = { points, gaps, start, now, width };
  return svg("svg", { id: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": describe(points.at(-1)) },
    [0, top / 2, top].map((count) => rule(y(count), count)), rule(STRIP_FLOOR, 0), rule(STRIP_TOP, most),
    LAYERS.map(([kind], i) => area(kind, FLOOR, (point) => y(stacked(point, i + 1)))).reverse(),
    svg("path", { class: "demand", d: line.join("") }),
    area("queue", STRIP_FLOOR, (point) => low(point[WAITING])),
    gaps.map(gap),
    svg("text", { x: LEFT, y: STRIP_TOP - 5 }, "jobs waiting"),
    ticks.map(tick));
}

function describe(point) {
  const machines = plural(stacked(point, LAYERS.length), "machine");
  const work = point[DEMAND] === null ? "demand unknown" : `${number(point[DEMAND])} needed, ${plural(point[WAITING], "job")} waiting`;
  return `${clock(point[AT])}: ${machines}, ${work}`;
}

export function sampleAt({ target, clientX }) {
  const box = target.closest("#plot")?.getBoundingClientRect();
  if (!box) return null;
  const share = (((clientX - box.left) / box.width) * drawn.width - LEFT) / (drawn.width - LEFT);
  const at = drawn.start + share * (drawn.now - drawn.start);
  const gap = drawn.gaps.find(([from, to]) => from <= at && at < to);
  const point = drawn.points.findLast((point) => point[AT] <= at);
  return gap ? `No data from ${clock(gap[0])} to ${clock(gap[1])}` : point && describe(point);
}
