// Says which nodes a search means: part of a name, a pool's name, or a host list such as cpu-[1-3,7],gpu-1.

const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
let last = { text: "", test: () => true };

function termMatcher(term) {
  // The pieces of the name, with a list of ranges between each two.
  const parts = term.split(/\[([\d,-]+)\]/);
  if (parts.length === 1) return (name, pool) => name.includes(term) || pool === term;
  const form = new RegExp(`^${parts.map((part, i) => (i % 2 ? "(\\d+)" : escaped(part))).join("")}$`);
  const lists = parts.filter((_, i) => i % 2).map((list) => list.split(",").filter(Boolean).map((range) => range.split("-")));
  const within = (digits, i) => lists[i].some(([from, to = from]) => Number(digits) >= Number(from) && Number(digits) <= Number(to));
  return (name) => form.exec(name)?.slice(1).every(within) ?? false;
}

export function matcher(text) {
  if (text !== last.text) {
    const terms = (text.toLowerCase().match(/(?:\[[^\]]*\]|[^\s,])+/g) ?? []).map(termMatcher);
    last = { text, test: (name, pool) => !text || terms.some((test) => test(name.toLowerCase(), pool.toLowerCase())) };
  }
  return last.test;
}
