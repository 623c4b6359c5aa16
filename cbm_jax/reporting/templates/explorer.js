"use strict";
// Runs a model's predictor in the page. Names come from users' files, so they are only ever text.
(() => {
  const byId = (id) => document.getElementById(id);
  const models = JSON.parse(byId("explorer-data").textContent);
  const unpack = (text) => new Float32Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  let model, layers, sample, values, rows;

  function add(parent, tag, properties = {}) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  function squeeze(probability, concept) {
    if (model.bottleneck === "sigmoid") return probability;
    if (model.bottleneck === "hard") return Number(probability >= 0.5);
    if (probability === 0 || probability === 1) return model.levels[probability][concept];
    return Math.log(probability) - Math.log1p(-probability);
  }

  // Returns class probabilities, and each concept's share of the top class's relevance under LRP-0,
  // which for these layers is its value times the gradient.
  function predict() {
    const inputs = [values.map(squeeze)];
    let logits;
    for (const [kernel, bias] of layers) {
      const x = inputs.at(-1);
      logits = Array.from(bias, (b, j) => x.reduce((sum, v, i) => sum + v * kernel[i * bias.length + j], b));
      inputs.push(logits.map((z) => Math.max(z, 0)));
    }
    const best = logits.indexOf(Math.max(...logits));
    let slope = logits.map((_, j) => Number(j === best));
    for (let l = layers.length - 1; l >= 0; l--) {
      const above = slope, kernel = layers[l][0];
      slope = inputs[l].map((v, i) =>
        l > 0 && v <= 0 ? 0 : above.reduce((sum, s, j) => sum + s * kernel[i * above.length + j], 0));
    }
    const relevance = slope.map((s, i) => s * inputs[0][i]);
    const whole = relevance.reduce((sum, r) => sum + Math.abs(r), 0) || 1;
    const odds = logits.map((z) => Math.exp(z - logits[best]));
    const total = odds.reduce((a, b) => a + b);
    return { best, classes: odds.map((o) => o / total), shares: relevance.map((r) => r / whole) };
  }

  function showBar(cell, value) {
    cell.replaceChildren();
    add(cell, "span", { className: value < 0 ? "bar against" : "bar" }).style.width = `${4 * Math.abs(value)}rem`;
    cell.append(`${(100 * value).toFixed(1).replace("-0.0", "0.0")}%`);
    cell.dataset.value = value;
  }

  function refresh() {
    const { best, classes, shares } = predict();
    byId("label").textContent = model.classes[best];
    byId("classes").replaceChildren();
    for (const j of [...classes.keys()].sort((a, b) => classes[b] - classes[a]).slice(0, 6)) {
      const row = add(byId("classes"), "tr");
      add(row, "th", { textContent: model.classes[j], scope: "row" });
      showBar(add(row, "td"), classes[j]);
    }
    rows.forEach(({ row, slider, shown, share }, i) => {
      slider.value = values[i];
      shown.textContent = values[i].toFixed(2);
      row.classList.toggle("edited", values[i] !== sample.concepts[i]);
      showBar(share, shares[i]);
    });
  }

  function showSample(index) {
    sample = model.samples[index];
    values = [...sample.concepts];
    [...byId("samples").children].forEach((button, i) => (button.ariaPressed = i === index));
    byId("picture").src = sample.image;
    byId("true-label").textContent = model.classes[sample.label];
    byId("sliders").replaceChildren();
    rows = [];
    const interest = (i) => values[i] + (sample.truth[i] === 1);
    for (const i of [...values.keys()].sort((a, b) => interest(b) - interest(a))) {
      const row = add(byId("sliders"), "tr"), name = model.concepts[i];
      add(row, "th", { textContent: name, scope: "row" });
      add(row, "td", { textContent: ["unknown", "absent", "present"][sample.truth[i] + 1] });
      const slider = add(add(row, "td"), "input", { type: "range", min: 0, max: 1, step: 0.01, ariaLabel: name });
      slider.addEventListener("input", () => { values[i] = slider.valueAsNumber; refresh(); });
      rows[i] = { row, slider, shown: add(row, "td"), share: add(row, "td") };
    }
    refresh();
  }

  function showModel() {
    model = models[byId("model").selectedIndex];
    layers = model.layers.map((layer) => layer.map(unpack));
    byId("samples").replaceChildren();
    model.samples.forEach(({ image, row }, i) => {
      const button = add(byId("samples"), "button", { type: "button", onclick: () => showSample(i) });
      add(button, "img", { src: image, alt: `Test image ${row}` });
    });
    showSample(0);
  }

  models.forEach(({ title }) => add(byId("model"), "option", { textContent: title }));
  byId("model").onchange = showModel;
  byId("reset").onclick = () => { values = [...sample.concepts]; refresh(); };
  byId("correct").onclick = () => { values = sample.truth.map((t, i) => (t < 0 ? values[i] : t)); refresh(); };
  showModel();
})();
