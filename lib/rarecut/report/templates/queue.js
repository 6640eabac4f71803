"use strict";
// Only a few entries are in the page at a time, which keeps thousands quick.
const STEP = 100;
const [list, words, action, order, more, shown] = ["queue", "words", "action", "order", "more", "shown"].map(
  (id) => document.getElementById(id),
);
const entries = Array.from(list.children, (node) => ({ node, ...node.dataset }));
const falling = (name) => (a, b) => (b[name] ? +b[name] : -Infinity) - (a[name] ? +a[name] : -Infinity) || 0;
const rising = (name) => (a, b) => (a[name] > b[name]) - (a[name] < b[name]);
const ORDERS = {
  urgency: () => 0,
  money: falling("money"),
  score: falling("score"),
  oldest: rising("time"),
  newest: (a, b) => rising("time")(b, a),
  owner: rising("owner"),
};
let matching = entries;

function show(count) {
  list.replaceChildren(...matching.slice(0, count).map((entry) => entry.node));
  const [here, found, all] = [list.children, matching, entries].map((some) => some.length.toLocaleString("en"));
  const among = found === all ? "" : ` that match, among ${all}`;
  shown.textContent = matching.length ? `Showing ${here} of ${found}${among}.` : "No alert matches.";
  more.hidden = count >= matching.length;
}

function choose() {
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (entry, word) => (entry.text ??= entry.node.textContent.toLowerCase()).includes(word);
  matching = entries
    .filter((entry) => (!action.value || entry.action === action.value) && wanted.every((word) => holds(entry, word)))
    .sort(ORDERS[order.value]);
  show(STEP);
}

for (const control of [words, action, order]) control.addEventListener(control === words ? "input" : "change", choose);
more.addEventListener("click", () => {
  const before = list.children.length;
  show(before + 2 * STEP);
  list.children[before].querySelector("summary").focus();
});
choose();
list.classList.add("live");
