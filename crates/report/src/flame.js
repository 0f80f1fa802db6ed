"use strict";

const root = document.documentElement;
const caption = document.getElementById("caption");
const restingCaption = `${caption.textContent} Click to zoom.`;

// Edges are percentages of the whole. Frames are in depth-first order.
const frames = Array.from(document.getElementById("frames").children, (element) => ({
  element,
  // The label may be shortened. The tooltip has the whole name, then ": " and the cost.
  name: element.querySelector("title").textContent.replace(/( \(inlined\))?: [^:]*$/, ""),
  left: parseFloat(element.getAttribute("x")),
  width: parseFloat(element.getAttribute("width")),
  top: parseFloat(element.getAttribute("y")),
}));
let focus = frames[0];

const middle = (frame) => frame.left + frame.width / 2;
const spans = (outer, inner) =>
  outer.top <= inner.top && outer.left < middle(inner) && middle(inner) < outer.left + outer.width;

function zoom(target) {
  focus = target;
  reset.hidden = focus === frames[0];
  const pixelsPerPercent = window.innerWidth / 100;
  for (const frame of frames) {
    const isCaller = frame !== focus && spans(frame, focus);
    const width = isCaller ? 100 : (100 * frame.width) / focus.width;
    frame.element.setAttribute("x", `${isCaller ? 0 : (100 * (frame.left - focus.left)) / focus.width}%`);
    frame.element.setAttribute("width", `${width}%`);
    frame.element.classList.toggle("caller", isCaller);
    frame.element.classList.toggle("hidden", !isCaller && !spans(focus, frame));
    frame.element.classList.toggle("narrow", width * pixelsPerPercent < 24);
  }
}

function search(text) {
  const wanted = text.toLowerCase();
  let share = 0;
  let outermost = null;
  for (const frame of frames) {
    const matches = wanted !== "" && frame !== frames[0] && frame.name.toLowerCase().includes(wanted);
    frame.element.classList.toggle("match", matches);
    // A match below another is already counted.
    if (matches && !(outermost && spans(outermost, frame))) {
      outermost = frame;
      share += frame.width;
    }
  }
  matched.textContent = wanted === "" ? "" : `${share.toFixed(1)}% matches`;
}

function html(tag, properties) {
  return Object.assign(document.createElementNS("http://www.w3.org/1999/xhtml", tag), properties);
}

// The controls are made here, so that a viewer without scripts shows none.
const matched = html("span", { id: "matched" });
const field = html("input", { type: "search", placeholder: "Search (/)", ariaLabel: "Search functions" });
const reset = html("button", { textContent: "Reset zoom" });
const controls = html("div", { id: "controls" });
const holder = document.createElementNS(root.namespaceURI, "foreignObject");
controls.append(matched, reset, field);
holder.setAttribute("width", "100%");
holder.setAttribute("height", "40");
holder.append(controls);
root.append(holder);

for (const frame of frames) {
  frame.element.onclick = () => zoom(frame);
  frame.element.onmouseenter = () => (caption.textContent = frame.element.querySelector("title").textContent);
  frame.element.onmouseleave = () => (caption.textContent = restingCaption);
}
field.oninput = () => search(field.value);
reset.onclick = () => zoom(frames[0]);
window.onresize = () => zoom(focus);
window.onkeydown = (event) => {
  if (event.key === "Escape") {
    field.value = "";
    search("");
    zoom(frames[0]);
  } else if (event.key === "/" && event.target !== field) {
    event.preventDefault();
    field.focus();
  }
};

// In a browser the graph takes the window's width, and its text keeps its size.
root.removeAttribute("viewBox");
root.setAttribute("width", "100%");
caption.textContent = restingCaption;
zoom(focus);
