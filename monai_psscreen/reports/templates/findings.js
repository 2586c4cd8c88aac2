// One case, which is a patient's visit or a photo without one: its findings in words, and its row in the list.
// Marks and decisions come with the data. Nothing here compares a chance with a cut-off.
"use strict";
const { unit, groups, diseases, cases } = JSON.parse(byId("data").textContent);
const RATIO = "vertical_cup_to_disc_ratio";

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const named = (text) => element("bdi", {}, text);
const percent = (share, decimals) => `${(100 * share).toFixed(decimals)}%`;
const caseTitle = (entry) => `${capitalised(entry.kind)} ${entry.id}`;
const markClass = (photo) => (photo.refers ? "refers" : "doubtful");
const eyeName = (eye) => (eye === "both" ? "both eyes" : `${eye} eye`);
const photoName = (photo) => element("span", {}, named(photo.name), photo.eye && ` (${eyeName(photo.eye)})`);
const isJudged = (photo, column) => Boolean(photo.chances) && photo.chances[column] !== null;
const ratioBehind = (photo, column) => diseases[column].restsOnRatio && photo.measurements[RATIO]?.toFixed(2);
const joined = (parts, separator) => parts.flatMap((part) => [separator, part]).slice(1);

// What tells this visit from the person's others. A study's id is long, so it is given only where it is needed.
function visitDetails(entry) {
  const showsVisit = entry.visit && entry.visit !== entry.date && (entry.sharesId || entry.visit.length <= 24);
  return [entry.date, showsVisit && `visit ${entry.visit}`, entry.issuer && `id from ${entry.issuer}`].filter(Boolean).join(" · ");
}

// A chance and its cut-off, with as many decimals as it takes to tell which is higher.
function percentages(photo, column) {
  const shares = [photo.chances[column], photo.cutOffs[column]];
  if (diseases[column].refers && shares[1] === 0) {
    // The data has six decimals, as predictions.csv does, and this cut-off is smaller still.
    return [shares[0] ? percent(shares[0], shares[0] < 0.01 ? 4 : 0) : "<0.0001%", "<0.0001%"];
  }
  const isClear = ([chance, cutOff]) => chance !== cutOff && parseFloat(cutOff) % 100 !== 0;
  const spellings = [0, 1, 2, 3, 4].map((decimals) => shares.map((share) => percent(share, decimals)));
  return diseases[column].refers ? spellings.find(isClear) ?? spellings.at(-1) : spellings[0];
}

function gradeName({ icdrGrades }, grade) {
  return icdrGrades.length ? `ICDR grade ${grade} (${icdrGrades[grade]})` : `grade ${grade}`;
}

function diseaseWithGrade(photo, column) {
  const disease = diseases[column];
  if (disease.grade === null) return disease.title;
  const found = photo.classes[column];
  return `${disease.title}, ${found >= disease.grade ? gradeName(disease, found) : `near ${gradeName(disease, disease.grade)}`}`;
}

// A graded disease's chance is never that of the one grade which stands beside it.
function chanceInWords(photo, column) {
  const { grade } = diseases[column];
  return `${percentages(photo, column)[0]} chance${grade === null ? "" : ` of grade ${grade} or more`}`;
}

function doubt(photo) {
  const mayShow = photo.refers ? "" : photo.marks.map((column) => diseaseWithGrade(photo, column)).join("; ");
  return element("li", { className: photo.replacedBy ? "quiet" : "doubt" },
    photoName(photo), `: ${photo.warning}.`,
    mayShow && ` It may show: ${mayShow}.`,
    ...photo.replacedBy ? [" Replaced by ", named(photo.replacedBy), "."] : []);
}

const notScreened = (photo) => element("li", { className: "quiet" }, photoName(photo), `: not screened (${photo.notScreened}).`);

function doubts(entry) {
  const ofVisit = [...entry.doubts.map((text) => `${capitalised(text)}.`), ...entry.remarks];
  return [
    ...ofVisit.map((text) => element("li", { className: "doubt" }, text)),
    ...entry.photos.filter((photo) => photo.warning).map(doubt),
    ...entry.photos.filter((photo) => photo.notScreened).map(notScreened),
  ];
}

const hasWarning = (entry) => entry.doubts.length + entry.remarks.length > 0 || entry.photos.some((photo) => photo.warning);
const referringPhotos = (entry, column) => entry.photos.filter((photo) => photo.refers && photo.marks.includes(column));

// Each disease that refers the case, with the photos that show it, worst first.
function reasons(entry) {
  const worseFirst = (column) => (a, b) => b.classes[column] - a.classes[column] || b.chances[column] - a.chances[column];
  const gradesAbove = ({ column, photos }) => Math.max(photos[0].classes[column] - (diseases[column].grade ?? 1), 0);
  return diseases
    .map((_, column) => ({ column, photos: referringPhotos(entry, column).sort(worseFirst(column)) }))
    .filter(({ photos }) => photos.length)
    .sort((a, b) => gradesAbove(b) - gradesAbove(a) || b.photos[0].chances[b.column] - a.photos[0].chances[a.column]);
}

function allClear(entry) {
  const hasReplacedMark = entry.photos.some((photo) => photo.marks.length);
  return `Nothing passes its cut-off${hasReplacedMark ? " in the good photos" : ""}`;
}

function decisionBadge(entry) {
  const badge = element("span", { className: "decision" }, capitalised(entry.decision));
  badge.dataset.group = entry.decision;
  return element("span", { className: "badges" }, badge, entry.urgent && " ", entry.urgent && element("span", { className: "urgent" }, "Urgent"));
}

function shortReason(entry, { column, photos }) {
  const finding = diseaseWithGrade(photos[0], column);
  const alike = photos.filter((photo) => diseaseWithGrade(photo, column) === finding).length;
  const checked = entry.photos.filter((photo) => isJudged(photo, column)).length;
  const lower = photos.length > alike ? `, and a lower grade in ${photos.length - alike}` : "";
  const ratio = ratioBehind(photos[0], column);
  const details = [
    checked > 1 && `in ${alike} of ${checked} photos${lower}`,
    chanceInWords(photos[0], column),
    ratio && `estimated cup-to-disc ratio ${ratio}`,
  ];
  return element("li", { className: "refers" },
    named(finding), " ", element("span", { className: "quiet" }, details.filter(Boolean).join(" · ")));
}

function caseRow(entry, href, withPictures) {
  const thumbnail = (photo) =>
    element("img", { src: photo.thumbnail, alt: "", className: photo.marks.length ? markClass(photo) : "" });
  const lines = [...reasons(entry).map((reason) => shortReason(entry, reason)), ...doubts(entry)];
  const pictured = withPictures ? entry.photos.filter((photo) => photo.thumbnail).slice(0, 4) : [];
  const details = visitDetails(entry);
  return element("li", { className: "case" },
    element("a", { href },
      named(entry.kind === "patient" ? caseTitle(entry) : entry.id),
      details && element("small", {}, named(details))),
    decisionBadge(entry),
    element("ul", {},
      entry.decision === "no referral" && element("li", { className: "quiet" }, allClear(entry)),
      ...lines),
    element("span", { className: "thumbnails" }, ...pictured.map(thumbnail)));
}
