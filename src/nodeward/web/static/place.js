// Remembers the reader's choices and place for this tab, so that a reload or a visit to a node loses neither.

const CHOICES = ["look", "find", "span"];
const LISTS = ["#jobs .rows", "#events .rows", "#timeline .rows"];
const read = (name) => JSON.parse(sessionStorage.getItem(name) ?? "{}");
// The page that is shown, and its place for as long as that is still being restored.
let [page, awaited] = ["", null];

history.scrollRestoration = "manual";

export const savedChoices = () => read("choices");
export const saveChoices = (view) => sessionStorage.setItem("choices", JSON.stringify(view, CHOICES));

export function enter(node, anew) {
  page = node ? "node-place" : "place";
  const saved = read(page);
  awaited = !anew && saved.node === node ? saved : {};
}

// Called after each drawing, since the page grows until all its answers have come.
export function restore(complete) {
  if (!awaited) return;
  scrollTo(0, awaited.top ?? 0);
  LISTS.forEach((list, i) => document.querySelector(list)?.scrollTo(0, awaited.lists?.[i] ?? 0));
  if (complete) awaited = null;
}

export function toTop() {
  awaited = null;
  scrollTo(0, 0);
}

// Saves the place that is being left.
export function leave(node) {
  const lists = LISTS.map((list) => document.querySelector(list)?.scrollTop ?? 0);
  if (page && !awaited) sessionStorage.setItem(page, JSON.stringify({ node, top: scrollY, lists }));
}

for (const kind of ["wheel", "touchmove", "keydown", "pointerdown"]) addEventListener(kind, () => (awaited = null), { passive: true });
