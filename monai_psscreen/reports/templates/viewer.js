// What both pages share: making elements, and looking at a photo closely.
"use strict";
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a file's name is never read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// A picture has a title, a src and layers, and may have a note. A layer has a caption and a src.
function layered(picture, layer) {
  return element("span", { className: "layered" },
    element("img", { src: picture.src, alt: picture.title }),
    layer && element("img", { src: layer.src, alt: layer.caption }));
}

// Show one of several pictures, under the layer with this caption if it has one.
function view(pictures, index, caption) {
  const picture = pictures[index];
  const stage = byId("viewer-stage");
  const draw = () => stage.replaceChildren(layered(picture, picture.layers.find((layer) => layer.caption === caption)));
  const choice = (name, checked) => element("label", {},
    element("input", { type: "radio", name: "layer", checked, onchange: () => { caption = name; draw(); } }), ` ${name}`);
  const choices = picture.layers.map((layer) => choice(layer.caption, layer.caption === caption));

  byId("viewer-title").textContent = picture.title;
  byId("viewer-note").textContent = picture.note ?? "";
  byId("viewer-layers").replaceChildren(choice("Photo only", true), ...choices);
  byId("viewer-layers").hidden = !choices.length;
  for (const [id, step] of [["viewer-previous", -1], ["viewer-next", 1]]) {
    byId(id).hidden = pictures.length === 1;
    byId(id).onclick = () => view(pictures, (index + step + pictures.length) % pictures.length, caption);
  }
  draw();
  if (!byId("viewer").open) {
    zoom(false);
    history.pushState({ viewer: true }, "");
    followHistory();
  }
}

// The open viewer is a step in the history, so Back closes it, and every other way to close it goes back.
let closing = false;

function followHistory() {
  closing = false;
  if (!history.state?.viewer) byId("viewer").close();
  else if (byId("viewer-stage").hasChildNodes()) byId("viewer").showModal();
  else closeViewer(); // The page was reloaded, and no longer knows the picture.
}

function closeViewer(event) {
  event?.preventDefault();
  if (!closing) history.back();
  closing = true;
}

// Across and down say which point of the picture stays in place, from 0 to 1.
function zoom(on, across = 0.5, down = 0.5) {
  const stage = byId("viewer-stage");
  byId("viewer-zoom").checked = on;
  stage.classList.toggle("zoomed", on);
  stage.scrollTo(across * (stage.scrollWidth - stage.clientWidth), down * (stage.scrollHeight - stage.clientHeight));
}

// Calls back with true before the page is printed, and with false afterwards.
function whenPrinting(callback) {
  let printing = false;
  const set = (now) => now !== printing && callback(printing = now);
  addEventListener("beforeprint", () => set(true));
  addEventListener("afterprint", () => set(false));
  matchMedia("print").addEventListener("change", ({ matches }) => set(matches));
}

byId("viewer-close").onclick = closeViewer;
byId("viewer").oncancel = closeViewer;
byId("viewer-zoom").onchange = (event) => zoom(event.target.checked);
byId("viewer-stage").onclick = ({ offsetX, offsetY, target }) =>
  zoom(!byId("viewer-zoom").checked, offsetX / target.clientWidth, offsetY / target.clientHeight);
addEventListener("popstate", followHistory);
addEventListener("load", followHistory);
