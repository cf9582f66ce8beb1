// Draws a Slider (dragging.py). Only the kernel sets `step`: a view asks for one, and says so until it is answered.
const [LEFT, TOP, WIDTH, HEIGHT] = [96, 30, 620, 240];
const KEYS = {
  ArrowLeft: -1, ArrowDown: -1, PageDown: -10, Home: -Infinity,
  ArrowRight: 1, ArrowUp: 1, PageUp: 10, End: Infinity,
};

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function addText(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function render({ model, el }) {
  const { title, notes, readings, points, across, up } = model.get("drawing");
  const [x, y] = [(part) => LEFT + part * WIDTH, (part) => TOP + (1 - part) * HEIGHT];
  const corners = points.map(([a, b]) => `${x(a)},${y(b)}`);

  el.classList.add("traceeval-picker", "mathjax_ignore", "tex2jax_ignore");
  addText(el, "div", "title", title);
  const svg = add(el, "svg", { class: "marks", viewBox: `0 0 ${x(1) + 24} ${y(0) + 22}` });
  for (const [at, label] of across) {
    add(svg, "line", { class: "grid", x1: x(at), x2: x(at), y1: y(0), y2: y(1) });
    add(svg, "text", { x: x(at), y: y(0) + 16, "text-anchor": "middle" }, label);
  }
  for (const [at, label] of up) {
    add(svg, "line", { class: "grid", x1: x(0), x2: x(1), y1: y(at), y2: y(at) });
    add(svg, "text", { x: x(0) - 6, y: y(at) + 4, "text-anchor": "end" }, label);
  }
  const selected = add(svg, "polygon", { class: "selected" });
  add(svg, "polyline", { class: "curve", points: corners.join(" ") });
  const line = add(svg, "line", { class: "threshold", y1: y(0), y2: y(1) });
  const reading = add(svg, "text", { class: "reading", x: 0, y: 16 });
  const slider = Object.assign(addText(el, "input", ""), { type: "range", max: 1, step: "any" });
  slider.setAttribute("aria-label", title);
  slider.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  const status = addText(el, "div", "status");
  for (const note of notes) addText(el, "div", "note", note);

  const view = Math.random();
  let [asked, requests] = [null, 0];
  const current = () => asked ?? model.get("step");

  function draw() {
    const step = current();
    const at = x(points[step][0]);
    const floor = [`${x(points.at(-1)[0])},${y(0)}`, `${at},${y(0)}`];
    selected.setAttribute("points", [...corners.slice(step), ...floor].join(" "));
    for (const end of ["x1", "x2"]) line.setAttribute(end, at);
    reading.textContent = readings[step];
    slider.value = points[step][0];
    slider.setAttribute("aria-valuetext", readings[step]);
    el.classList.toggle("waiting", asked !== null);
    status.textContent = asked === null ? "" : `Waiting for the kernel, which has ${readings[model.get("step")]}`;
  }

  // A message keeps its place before the next cell. A synced value is held back while the kernel is busy.
  function ask(step) {
    if (step !== current()) {
      asked = step;
      model.send({ step, view, request: ++requests });
    }
    draw();
  }

  function answered(message) {
    if (message.view === view && message.request === requests) asked = null;
    draw();
  }

  function askNearest(part) {
    const distances = points.map(([at]) => Math.abs(at - part));
    ask(distances.indexOf(Math.min(...distances)));
  }

  function drag(event) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    askNearest((point.x - LEFT) / WIDTH);
  }

  function pressed(event) {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    event.stopPropagation();
    ask(Math.min(Math.max(current() + KEYS[event.key], 0), points.length - 1));
  }

  svg.onpointerdown = (event) => {
    svg.setPointerCapture(event.pointerId);
    drag(event);
  };
  svg.onpointermove = (event) => svg.hasPointerCapture(event.pointerId) && drag(event);
  svg.onclick = () => slider.focus({ preventScroll: true });
  slider.oninput = () => askNearest(Number(slider.value));
  slider.onkeydown = pressed;
  model.on("change:step", draw);
  model.on("msg:custom", answered);
  draw();
}

export default { render };
