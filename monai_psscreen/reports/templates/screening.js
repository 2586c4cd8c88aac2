// Which cases are shown. The address holds all of that, so that Back, reloading and bookmarks work.
"use strict";
const FIRST_ROWS = 100;
const FILTERS = ["search", "group", "disease"];
const TITLE = document.title;
const form = byId("filters");
const sameId = new Intl.Collator("en", { numeric: true, sensitivity: "accent" });
const rowsShown = new Map();
let lastOpened = null;

const parameters = () => new URLSearchParams(location.hash.slice(1));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The address of the list as it is filtered, or of pages within it.
function address(pages = {}) {
  const filters = FILTERS.map((name) => [name, form[name].value]).filter(([, value]) => value);
  return `#${new URLSearchParams([...filters, ...Object.entries(pages)])}`;
}

const addressOf = (entry) => address({ [entry.kind]: entry.id });

// A whole id finds that case alone. Any other text finds the ids and files that hold it.
function search(text) {
  const holdsText = (name) => name.toLowerCase().includes(text.toLowerCase());
  const exact = cases.filter((entry) => sameId.compare(entry.id, text) === 0);
  return exact.length ? exact : cases.filter((entry) => holdsText(entry.id) || entry.photos.some(({ name }) => holdsText(name)));
}

function matches() {
  const text = form.search.value.trim();
  const column = diseases.findIndex(({ name }) => name === form.disease.value);
  return (text ? search(text) : cases)
    .filter((entry) => !form.group.value || entry.group === form.group.value)
    .filter((entry) => column < 0 || entry.photos.some((photo) => photo.marks.includes(column)));
}

function groupSection(group, members, printing) {
  const count = printing ? Infinity : Math.max(rowsShown.get(group) ?? FIRST_ROWS, members.indexOf(lastOpened) + 1);
  const showMore = () => {
    rowsShown.set(group, count + 5 * FIRST_ROWS);
    drawList();
    focusRow(members[count]);
  };
  return element("section", {},
    element("h2", {}, `${group.title} `, element("span", { className: "quiet" }, members.length.toLocaleString("en"))),
    element("ol", {}, ...members.slice(0, count).map((entry) => caseRow(entry, addressOf(entry), !printing))),
    members.length > count &&
      element("button", { className: "more", onclick: showMore }, `Show more: ${counted(members.length - count, "other")}`));
}

function drawList(printing = false) {
  const shown = matches();
  const chosen = [form.group, form.disease].filter((list) => list.value).map((list) => list.selectedOptions[0].text);
  const filters = [form.search.value && `“${form.search.value}”`, ...chosen].filter(Boolean);
  const position = `Only ${shown.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")}: ${filters.join(", ")}. `;
  byId("position").replaceChildren(...filters.length ? [position, element("a", { href: "#" }, `Show every ${unit}`)] : []);
  byId("each").href = address({ each: unit });
  byId("each").hidden = !shown.length;
  byId("unscored")?.toggleAttribute("hidden", filters.length > 0);
  byId("groups").replaceChildren(...groups.flatMap((group) => {
    const members = shown.filter((entry) => entry.group === group.name);
    return members.length ? [groupSection(group, members, printing)] : [];
  }));
}

function focusRow(entry) {
  [...byId("groups").querySelectorAll("a")].find((link) => link.hash === addressOf(entry))?.focus();
}

function drawPages(opened) {
  const shown = matches();
  const position = opened ? shown.indexOf(opened) : NaN;
  for (const [id, neighbour] of [["previous", shown[position - 1]], ["next", shown[position + 1]]]) {
    byId(id).hidden = !neighbour;
    byId(id).href = neighbour ? addressOf(neighbour) : "#";
  }
  byId("back").href = address();
  byId("sheets").replaceChildren(...(opened ? [opened] : shown).map(caseSheet));
  byId("sheets").querySelector("h2")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route() {
  const given = parameters();
  for (const name of FILTERS) form[name].value = given.get(name) ?? "";
  for (const list of [form.group, form.disease]) list.selectedIndex = Math.max(list.selectedIndex, 0);
  const opened = cases.find((entry) => given.get(entry.kind) === entry.id);
  const showsPages = Boolean(opened) || given.has("each");
  document.title = opened ? `${caseTitle(opened)} · ${TITLE}` : TITLE;
  byId("list").hidden = showsPages;
  byId("pages").hidden = !showsPages;
  if (showsPages) {
    drawPages(opened);
  } else {
    byId("sheets").replaceChildren();
    drawList();
    if (lastOpened) focusRow(lastOpened);
  }
  lastOpened = opened;
}

form.oninput = () => {
  history.replaceState(null, "", address());
  drawList();
};
form.onsubmit = (event) => {
  event.preventDefault();
  const shown = matches();
  if (shown.length === 1) location.hash = addressOf(shown[0]);
};
for (const button of document.querySelectorAll(".print")) button.onclick = () => print();
whenPrinting((printing) => byId("list").hidden || drawList(printing));
addEventListener("hashchange", route);
route();
