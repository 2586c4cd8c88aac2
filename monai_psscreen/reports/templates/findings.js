// One case, which is a patient or a photo without one: its row in the list, and its own page.
// Marks and decisions come with the data. Nothing here compares a chance with a cut-off.
"use strict";
const { unit, groups, diseases, cases } = JSON.parse(byId("data").textContent);

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const named = (text) => element("bdi", {}, text);
const percent = (share, decimals) => `${(100 * share).toFixed(decimals)}%`;
const caseTitle = (entry) => `${capitalised(entry.kind)} ${entry.id}`;
const markClass = (photo) => (photo.refers ? "refers" : "doubtful");

// A chance and its cut-off, with as many decimals as it takes to tell which is higher.
function percentages(photo, column) {
  const shares = [photo.chances[column], photo.cutOffs[column]];
  const isClear = ([chance, cutOff]) => chance !== cutOff && parseFloat(cutOff) % 100 !== 0;
  const spellings = [0, 1, 2, 3, 4].map((decimals) => shares.map((share) => percent(share, decimals)));
  return diseases[column].refers ? spellings.find(isClear) ?? spellings.at(-1) : spellings[0];
}

function diseaseWithGrade(photo, column) {
  const { title, grade } = diseases[column];
  const found = photo.classes[column];
  return grade === null ? title : `${title}, ${found >= grade ? `grade ${found}` : `near grade ${grade}`}`;
}

function doubt(photo) {
  const mayShow = photo.refers ? "" : photo.marks.map((column) => diseaseWithGrade(photo, column)).join("; ");
  return element("li", { className: "doubt" }, named(photo.name), `: ${photo.warning}.`, mayShow && ` It may show: ${mayShow}.`);
}

const doubts = (entry) => entry.photos.filter((photo) => photo.warning).map(doubt);

// Each disease that refers the case, with the photos that show it, worst first.
function reasons(entry) {
  const worseFirst = (column) => (a, b) => b.classes[column] - a.classes[column] || b.chances[column] - a.chances[column];
  return diseases
    .map((_, column) => ({
      column,
      photos: entry.photos.filter((photo) => photo.refers && photo.marks.includes(column)).sort(worseFirst(column)),
    }))
    .filter(({ photos }) => photos.length)
    .sort((a, b) => b.photos[0].chances[b.column] - a.photos[0].chances[a.column]);
}

function decisionBadge(entry) {
  const badge = element("span", { className: "decision" }, capitalised(entry.decision));
  badge.dataset.group = entry.decision;
  return badge;
}

function caseRow(entry, href, withPictures) {
  const reason = ({ column, photos }) => element("li", { className: "refers" },
    named(diseaseWithGrade(photos[0], column)), " ",
    element("span", { className: "quiet" },
      percentages(photos[0], column)[0],
      entry.photos.length > 1 && ` · in ${photos.length} of ${entry.photos.length} photos`));
  const thumbnail = (photo) =>
    element("img", { src: photo.thumbnail, alt: "", className: photo.marks.length ? markClass(photo) : "" });
  const lines = [...reasons(entry).map(reason), ...doubts(entry)];
  const pictured = withPictures ? entry.photos.filter((photo) => photo.thumbnail).slice(0, 4) : [];
  return element("li", { className: "case" },
    element("a", { href }, named(entry.kind === "patient" ? caseTitle(entry) : entry.id)),
    decisionBadge(entry),
    element("ul", {}, ...lines, !lines.length && element("li", { className: "quiet" }, "Nothing passes its cut-off")),
    element("span", { className: "thumbnails" }, ...pictured.map(thumbnail)));
}

function chanceRow(photo, column) {
  const disease = diseases[column];
  const [chance, cutOff] = percentages(photo, column);
  const found = photo.classes[column];
  const bar = element("span", { className: disease.refers ? "bar cut" : "bar" });
  bar.style.setProperty("--chance", percent(photo.chances[column], 2));
  bar.style.setProperty("--cut-off", percent(photo.cutOffs[column], 2));
  const detail = disease.grade === null
    ? !disease.refers && found && "Flagged"
    : `Grade ${found}; the chance is of grade ${disease.grade} or more`;
  return element("tr", { className: photo.marks.includes(column) ? markClass(photo) : "" },
    element("th", { scope: "row" }, named(disease.title), detail && element("small", {}, detail)),
    element("td", {}, bar),
    element("td", { className: "chance" }, chance),
    element("td", { className: "cut-off" }, disease.refers ? cutOff : "none"));
}

function asPicture(photo) {
  const note = photo.large ? "" : "The report holds only a small copy. To examine this photo, open its file.";
  return { title: photo.name, src: photo.large || photo.thumbnail, layers: photo.layers, note };
}

function photoCard(photo, pictured) {
  const picture = (layer) => element("figure", {},
    element("button", { className: "picture", onclick: () => view(pictured.map(asPicture), pictured.indexOf(photo), layer?.[0]) },
      layered(asPicture(photo), layer)),
    layer && element("figcaption", {}, layer[0]));
  const measurement = ([name, value]) => element("p", {}, `${capitalised(name.replaceAll("_", " "))}: ${value.toFixed(2)}`);
  const headings = ["Disease", "", "Chance", "Cut-off"].map((heading) => element(heading ? "th" : "td", {}, heading));
  return element("section", { className: "photo" },
    element("h3", {}, named(photo.name)),
    photo.warning && element("p", { className: "notice" }, `${photo.chances ? "Warning" : "Not scored"}: ${photo.warning}`),
    pictured.includes(photo) && element("div", { className: "pictures" }, picture(), ...photo.layers.slice(0, 1).map(picture)),
    ...Object.entries(photo.measurements ?? {}).map(measurement),
    photo.chances && element("table", {},
      element("thead", {}, element("tr", {}, ...headings)),
      element("tbody", {}, ...diseases.map((_, column) => chanceRow(photo, column)))));
}

function caseSheet(entry) {
  const sheet = byId("sheet").content.firstElementChild.cloneNode(true);
  const reason = ({ column, photos: [worst, ...others] }) => {
    const [chance, cutOff] = percentages(worst, column);
    return element("li", { className: "refers" },
      named(diseaseWithGrade(worst, column)),
      element("span", {},
        `: ${chance} in `, named(worst.name), `, above the cut-off of ${cutOff}.`,
        others.length && ` Also in ${others.map((photo) => photo.name).join(", ")}.`));
  };
  const lines = [...reasons(entry).map(reason), ...doubts(entry)];
  const pictured = entry.photos.filter((photo) => photo.large || photo.thumbnail);
  sheet.querySelector("h2").append(named(caseTitle(entry)), " ", decisionBadge(entry));
  sheet.querySelector(".reasons").append(...lines.length ? lines : [element("li", {}, "No disease passes its cut-off.")]);
  sheet.querySelector(".photos").append(...entry.photos.map((photo) => photoCard(photo, pictured)));
  return sheet;
}
