// A page reads without this script. It draws the charts, and adds a few conveniences.

// Stacks panels that stand side by side, and narrows them, where the chart would not fit.
function fit(spec, room) {
  const AXES = 70; // Pixels that a panel's axis and its labels take.
  const needed = (part) =>
    part.hconcat?.reduce((sum, panel) => sum + needed(panel), 0) ??
    (part.width ?? part.layer?.[0].width ?? 300) + AXES;
  if (spec.hconcat && needed(spec) > room) {
    spec.vconcat = spec.hconcat;
    delete spec.hconcat;
  }
  if (spec.facet && room < 600) spec.columns = 1;
  if (spec.width > room - AXES) spec.width = room - AXES;
  for (const part of [spec.vconcat, spec.layer, spec.spec].flat()) if (part) fit(part, room);
  return spec;
}

// A chart's sliders step through computed points, so show the value and not the step.
async function draw(chart) {
  const room = chart.clientWidth || innerWidth / 3; // A hidden column of a comparison has no width.
  const spec = fit(JSON.parse(chart.firstElementChild.textContent), room);
  delete spec.$schema; // It names the older Vega-Lite that JupyterLab has.
  const { view } = await vegaEmbed(chart, spec, { mode: "vega-lite", actions: false, renderer: "svg" });
  for (const [name, labels] of Object.entries(spec.usermeta?.sliders ?? {})) {
    const value = document.createElement("output");
    chart.querySelector(`input[name="${name}_step"]`).nextElementSibling.replaceWith(value);
    const update = (_, step) => (value.textContent = labels[step]);
    view.addSignalListener(`${name}_step`, update);
    update(name, view.signal(`${name}_step`));
  }
}

const all = (selector) => [...document.querySelectorAll(selector)];

for (const box of all(".choice input")) {
  const apply = () => all(`[data-run="${box.value}"]`).forEach((cell) => (cell.hidden = !box.checked));
  box.addEventListener("change", apply);
  apply();
}
all(".chart").forEach(draw);

// A tap enlarges a figure that had to shrink.
for (const picture of all(".picture"))
  picture.addEventListener("click", () => picture.classList.toggle("enlarged"));

addEventListener("click", ({ target }) => {
  if (!target.closest(".menu")) all(".menu").forEach((menu) => (menu.open = false));
});

// Paper cannot be unfolded, so the claims and their numbers print open.
let opened = [];
addEventListener("beforeprint", () => {
  opened = all(".group:not([open]), .claim:not([open])");
  opened.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => opened.forEach((details) => (details.open = false)));
