// A case's own page: why it was decided so, what was looked for, and each photo.
"use strict";
const MEASUREMENTS = { [RATIO]: "Estimated cup-to-disc ratio" };
const SHOWS = {
  chances: (photo) => photo.chances,
  heatmap: (photo) => photo.layers?.some((layer) => layer.disease),
  ratio: (photo) => RATIO in (photo.measurements ?? {}),
  lesions: (photo) => "red_lesion_score" in (photo.measurements ?? {}),
  confidence: (photo) => "disc_confidence" in (photo.measurements ?? {}),
};

function fullReason({ column, photos: [worst, ...others] }) {
  const { caveat, grade } = diseases[column];
  const ratio = ratioBehind(worst, column);
  const other = (photo) => element("span", {}, photoName(photo), grade !== null && ` with grade ${photo.classes[column]}`);
  return element("li", { className: "refers" },
    named(diseaseWithGrade(worst, column)),
    element("span", {},
      " in ", photoName(worst), `: ${chanceInWords(worst, column)}, above the cut-off of ${percentages(worst, column)[1]}.`,
      ratio && ` This rests on an estimated cup-to-disc ratio of ${ratio}, so check it on the photo.`,
      ...others.length ? [" Also in ", ...joined(others.map(other), ", "), "."] : [],
      caveat && ` ${caveat}`));
}

// The model's diseases, by what became of each in this case.
function scope(entry) {
  const eyesOf = (photos) => [...new Set(photos.map((photo) => photo.eye).filter(Boolean))];
  const scored = entry.photos.filter((photo) => photo.chances && !photo.replacedBy);
  const [lookedFor, excluded, notChecked] = [[], [], []];
  for (const [column, { title, grade, refers, untaught }] of diseases.entries()) {
    const judged = scored.filter((photo) => isJudged(photo, column));
    if (untaught) {
      notChecked.push(`${title} (the model was not trained for it)`);
    } else if (!judged.length) {
      notChecked.push(title);
    } else {
      (refers ? lookedFor : excluded).push(refers && grade ? `${title}, from ${gradeName(diseases[column], grade)} on` : title);
      const missed = eyesOf(scored).filter((eye) => !eyesOf(judged).includes(eye));
      notChecked.push(...missed.map((eye) => `${title} in the ${eyeName(eye)}`));
    }
  }
  const line = (heading, titles) =>
    titles.length > 0 && element("p", {}, element("b", {}, `${heading}: `), ...joined(titles.map(named), "; "), ".");
  return [
    line("Looked for", lookedFor),
    line("Not checked", notChecked),
    line("Scored, but excluded from referral", excluded),
  ].filter(Boolean);
}

function chanceRow(photo, column) {
  const disease = diseases[column];
  if (!isJudged(photo, column)) {
    return element("tr", {},
      element("th", { scope: "row" }, named(disease.title)),
      element("td", { colSpan: 3, className: "doubt" }, "Not checked"));
  }
  const [chance, cutOff] = percentages(photo, column);
  const found = photo.classes[column];
  const bar = element("span", { className: disease.refers ? "bar cut" : "bar" });
  bar.style.setProperty("--chance", percent(photo.chances[column], 2));
  bar.style.setProperty("--cut-off", percent(photo.cutOffs[column], 2));
  const detail = disease.grade === null
    ? !disease.refers && found && "Flagged"
    : `${capitalised(gradeName(disease, found))}. The chance is of grade ${disease.grade} or more`;
  return element("tr", { className: photo.marks.includes(column) ? markClass(photo) : "" },
    element("th", { scope: "row" }, named(disease.title), detail && element("small", {}, detail)),
    element("td", {}, bar),
    element("td", { className: "chance" }, chance),
    element("td", { className: "cut-off" }, disease.refers ? cutOff : "excluded"));
}

function asPicture(photo) {
  const note = photo.large ? "" : "The report holds only a small copy. To examine this photo, open its file.";
  const title = photo.eye ? `${photo.name} (${eyeName(photo.eye)})` : photo.name;
  return { title, src: photo.large || photo.thumbnail, layers: photo.layers, note };
}

// Enlarges a picture within its frame, until the square around x and y fills that.
function closeIn(picture, [x, y, side]) {
  const size = percent(1 / side, 2);
  Object.assign(picture.style, { width: size, height: size, left: percent(0.5 - x / side, 2), top: percent(0.5 - y / side, 2) });
  picture.style.position = "absolute";
}

// The photo, its outlines and one heatmap. Under a disease's filter, that is no other disease's.
function photoFigures(photo, pictured, filtered) {
  const outlines = photo.layers.filter((layer) => !layer.disease);
  const heatmap = photo.layers.find((layer) => layer.disease && (!filtered || layer.disease === filtered));
  const figure = (layer) => {
    const picture = layered(asPicture(photo), layer);
    if (layer?.closeUp) closeIn(picture, layer.closeUp);
    const onclick = () => view(pictured.map(asPicture), pictured.indexOf(photo), layer?.caption);
    return element("figure", {},
      element("button", { className: "picture", onclick }, picture),
      layer && element("figcaption", {}, layer.caption));
  };
  return element("div", { className: "pictures" }, figure(), ...outlines.map(figure), heatmap && figure(heatmap));
}

function photoCard(photo, pictured, filtered) {
  const measurement = ([name, value]) => `${MEASUREMENTS[name] ?? capitalised(name.replaceAll("_", " "))}: ${value.toFixed(2)}`;
  const measurements = Object.entries(photo.measurements ?? {}).map(measurement).join(" · ");
  const headings = ["Disease", "", "Chance", "Cut-off"].map((heading) => element(heading ? "th" : "td", {}, heading));
  return element("section", { className: "photo" },
    element("h3", {}, photoName(photo)),
    photo.warning && element("p", { className: "notice" }, `${photo.chances ? "Warning" : "Not checked"}: ${photo.warning}`),
    photo.replacedBy && element("p", {}, "Replaced by ", named(photo.replacedBy), "."),
    photo.notScreened && element("p", { className: "quiet" }, `Not screened: ${photo.notScreened}`),
    pictured.includes(photo) && photoFigures(photo, pictured, filtered),
    measurements && element("p", { className: "measurements" }, measurements),
    photo.chances && element("table", {},
      element("thead", {}, element("tr", {}, ...headings)),
      element("tbody", {}, ...diseases.map((_, column) => chanceRow(photo, column)))));
}

function caseSheet(entry, filtered) {
  const sheet = byId("sheet").content.firstElementChild.cloneNode(true);
  const pictured = entry.photos.filter((photo) => photo.large || photo.thumbnail);
  const details = visitDetails(entry);
  sheet.querySelector("h2").append(named(caseTitle(entry)), " ", decisionBadge(entry));
  if (details) sheet.querySelector("h2").append(element("small", {}, named(details)));
  sheet.querySelector(".reasons").append(...reasons(entry).map(fullReason), ...doubts(entry));
  if (entry.decision === "no referral") {
    sheet.querySelector(".reasons").prepend(element("li", {}, `${allClear(entry)}.`));
  }
  sheet.querySelector(".scope").prepend(...scope(entry));
  sheet.querySelector(".photos").append(...entry.photos.map((photo) => photoCard(photo, pictured, filtered)));
  // The legend explains only what this page shows.
  for (const part of sheet.querySelectorAll("[data-explains]")) {
    part.hidden = !entry.photos.some(SHOWS[part.dataset.explains]);
  }
  return sheet;
}
