"use strict";
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const diseases = JSON.parse(byId("disease-data").textContent);
const photos = JSON.parse(byId("photo-data").textContent);
let shown = photos;
let page = 0;

// Strings become text nodes, so a file's name is never read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function chanceRow(photo, disease, column) {
  const found = photo.found[column];
  const chance = photo.chances[column];
  const name = disease.graded ? `${disease.name} ${disease.from}+ (grade ${found})` : disease.name;
  return element("div", { className: found ? "chance found" : "chance" },
    element("span", {}, name),
    element("progress", { value: chance }),
    element("span", {}, `${Math.round(100 * chance)}%`));
}

function heatmap([name, src]) {
  const onclick = (event) => event.target.classList.toggle("large");
  return element("figure", {}, element("img", { src, alt: `The photo, marked: ${name}`, onclick }), element("figcaption", {}, name));
}

function card(photo) {
  return element("article", { className: "photo" },
    photo.thumbnail ? element("img", { src: photo.thumbnail, alt: "The photo as scored" }) : element("span", {}),
    element("div", {},
      element("h3", {}, photo.name),
      photo.patient && element("p", {}, `Patient ${photo.patient}`),
      photo.cupToDisc !== null && element("p", {}, `Vertical cup-to-disc ratio ${photo.cupToDisc.toFixed(2)}`),
      photo.warning && element("p", { className: "warning" }, `Warning: ${photo.warning}`),
      ...diseases.map((disease, column) => chanceRow(photo, disease, column))),
    element("div", { className: "pictures" }, ...photo.heatmaps.map(heatmap)));
}

function turnTo(number) {
  page = number;
  const first = page * PAGE_SIZE;
  const visible = shown.slice(first, first + PAGE_SIZE);
  byId("photos").replaceChildren(...visible.map(card));
  byId("position").textContent = shown.length ? `${first + 1} to ${first + visible.length} of ${shown.length}` : "No photos";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_SIZE >= shown.length;
}

function applyFilters() {
  const filter = byId("filter").value;
  const text = byId("search").value.trim().toLowerCase();
  shown = photos.filter((photo) => `${photo.name}\n${photo.patient}`.toLowerCase().includes(text));
  if (filter === "warning") {
    shown = shown.filter((photo) => photo.warning);
  } else if (filter !== "all") {
    shown = shown.filter((photo) => photo.found[filter]).sort((a, b) => b.chances[filter] - a.chances[filter]);
  }
  turnTo(0);
}

byId("filter").onchange = byId("search").oninput = applyFilters;
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
applyFilters();
