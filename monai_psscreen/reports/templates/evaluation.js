// Mistakes open large, and Next leads through all of a result's.
"use strict";

for (const result of document.querySelectorAll("article")) {
  const figures = [...result.querySelectorAll(".mistakes figure")];
  const asPicture = (figure) => ({
    title: figure.querySelector("img").alt,
    src: figure.querySelector("img").src,
    layers: [],
    note: [...figure.querySelectorAll("figcaption > :is(small, span)")].map((part) => part.textContent).join(" "),
  });
  for (const [index, figure] of figures.entries()) {
    figure.querySelector("button").onclick = () => view(figures.map(asPicture), index);
  }
}
