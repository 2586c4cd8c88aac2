// Sites are folded away until a link or the printer needs them, and mistakes open large.
"use strict";

function unfold(hash) {
  const target = byId(hash.slice(1));
  target?.closest("details")?.toggleAttribute("open", true);
  return target;
}

addEventListener("click", ({ target }) => unfold(target.closest("a")?.hash ?? ""));
unfold(location.hash)?.scrollIntoView();

let folded = [];
whenPrinting((printing) => {
  if (printing) folded = [...document.querySelectorAll("details:not([open])")];
  for (const site of folded) site.open = printing;
});

for (const gallery of document.querySelectorAll(".mistakes")) {
  const asPicture = (figure) => ({
    title: figure.querySelector("img").alt,
    src: figure.querySelector("img").src,
    layers: [],
    note: figure.querySelector("figcaption > span").textContent,
  });
  for (const [index, button] of gallery.querySelectorAll("button").entries()) {
    button.onclick = () => view([...gallery.children].map(asPicture), index);
  }
}
