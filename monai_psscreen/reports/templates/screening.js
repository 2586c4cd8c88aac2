// Which cases are shown. The address holds all of that, so that Back, reloading and bookmarks work.
"use strict";
const FIRST_ROWS = 100;
const MORE_ROWS = 500;
const FILTERS = ["search", "group", "disease"];
const TITLE = document.title;
const form = byId("filters");
const sameId = new Intl.Collator("en", { numeric: true, sensitivity: "accent" });
let unfolded = []; // A group is named here once for each click on its "Show more".
let lastOpened = null;

const parameters = () => new URLSearchParams(location.hash.slice(1));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The address of the list as it is filtered, or of pages within it.
function address(pages = {}) {
  const filters = FILTERS.map((name) => [name, form[name].value]).filter(([, value]) => value);
  if (form.warnings.checked) filters.push(["warnings", "on"]);
  return `#${new URLSearchParams([...filters, ...unfolded.map((group) => ["more", group]), ...Object.entries(pages)])}`;
}

function addressOf(entry) {
  if (!entry.sharesId) return address({ [entry.kind]: entry.id });
  return address({ patient: entry.id, visit: entry.visit, issuer: entry.issuer });
}

// A whole id finds that case alone, also as the page writes it. Any other text finds the ids and files that hold it.
function search(text) {
  const holdsText = (name) => name.toLowerCase().includes(text.toLowerCase());
  const bare = text.replace(/^(patient|photo)\s+/i, "");
  const exact = cases.filter((entry) => sameId.compare(entry.id, text) === 0 || sameId.compare(entry.id, bare) === 0);
  if (exact.length) return exact;
  return cases.filter((entry) => holdsText(bare === text ? entry.id : caseTitle(entry)) || entry.photos.some(({ name }) => holdsText(name)));
}

function matches() {
  const text = form.search.value.trim();
  const column = diseases.findIndex(({ name }) => name === form.disease.value);
  return (text ? search(text) : cases)
    .filter((entry) => !form.group.value || entry.group === form.group.value)
    .filter((entry) => !form.warnings.checked || hasWarning(entry))
    .filter((entry) => column < 0 || referringPhotos(entry, column).length > 0);
}

function groupSection(group, members, printing) {
  const asked = FIRST_ROWS + MORE_ROWS * unfolded.filter((name) => name === group.name).length;
  const count = printing ? Infinity : Math.max(asked, members.indexOf(lastOpened) + 1);
  const showMore = () => {
    unfolded.push(...Array(1 + Math.floor((count - asked) / MORE_ROWS)).fill(group.name));
    history.replaceState(null, "", address());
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
  const filters = [form.search.value && `“${form.search.value}”`, ...chosen, form.warnings.checked && "with a warning"].filter(Boolean);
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
  const position = opened.length === 1 ? shown.indexOf(opened[0]) : -1;
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    const neighbour = position >= 0 && shown[position + step];
    // Disabled rather than hidden, so that no other button moves under the pointer.
    byId(id).disabled = !neighbour;
    byId(id).onclick = () => { location.hash = addressOf(neighbour); };
  }
  byId("place").textContent = position >= 0
    ? `${(position + 1).toLocaleString("en")} of ${shown.length.toLocaleString("en")}`
    : counted(opened.length, "page");
  byId("back").href = address();
  byId("sheets").replaceChildren(...opened.map((entry) => caseSheet(entry, form.disease.value)));
  byId("sheets").querySelector("h2")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

// An id alone opens every visit that has it.
function linkedCases(given) {
  const fits = (entry, part) => !given.has(part) || given.get(part) === entry[part];
  return cases.filter((entry) => given.get(entry.kind) === entry.id && fits(entry, "visit") && fits(entry, "issuer"));
}

function route() {
  const given = parameters();
  for (const name of FILTERS) form[name].value = given.get(name) ?? "";
  for (const list of [form.group, form.disease]) list.selectedIndex = Math.max(list.selectedIndex, 0);
  form.warnings.checked = given.has("warnings");
  unfolded = given.getAll("more");
  const linked = linkedCases(given);
  const opened = given.has("each") ? matches() : linked;
  const asked = ["patient", "photo", "visit", "issuer"].filter((part) => given.has(part));
  byId("unknown").hidden = !asked.length || linked.length > 0;
  byId("unknown").textContent = `This report has no ${asked.map((part) => `${part} “${given.get(part)}”`).join(", ")}.`;
  document.title = linked.length ? `${caseTitle(linked[0])} · ${TITLE}` : TITLE;
  byId("list").hidden = opened.length > 0;
  byId("pages").hidden = !opened.length;
  if (opened.length) {
    drawPages(opened);
  } else {
    byId("sheets").replaceChildren();
    drawList();
    if (lastOpened && byId("unknown").hidden) focusRow(lastOpened);
  }
  lastOpened = linked[0];
}

form.oninput = () => {
  byId("unknown").hidden = true;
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
