// Draws each chart. Its sliders step through computed points, so show the value, not the step.
for (const chart of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(chart.firstElementChild.textContent);
  delete spec.$schema; // It names the older Vega-Lite that JupyterLab has.
  vegaEmbed(chart, spec, { mode: "vega-lite", actions: false, renderer: "svg" }).then(({ view }) => {
    for (const [name, labels] of Object.entries(spec.usermeta?.sliders ?? {})) {
      const value = document.createElement("output");
      chart.querySelector(`input[name="${name}_step"]`).nextElementSibling.replaceWith(value);
      const update = (_, step) => (value.textContent = labels[step]);
      view.addSignalListener(`${name}_step`, update);
      update(name, view.signal(`${name}_step`));
    }
  });
}
