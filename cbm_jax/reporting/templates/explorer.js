"use strict";
// Runs a model's predictor in the page. Names come from users' files, so they are only ever text.
(() => {
  const byId = (id) => document.getElementById(id);
  const models = JSON.parse(byId("explorer-data").textContent);
  const unpack = (text) => new Float32Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  const written = (number) => String(Number(number.toPrecision(4)));
  // `edits` has an entry for each attribute: null, a probability, a number, or the index of the chosen value.
  let model, layers, base, tables, place, sample, edits, rows;

  function add(parent, tag, properties = {}) {
    return parent.appendChild(Object.assign(document.createElement(tag), properties));
  }

  // What the predictor receives. The bottleneck comes as tables, which the audit read off the model.
  function received() {
    const width = base.length / model.samples.length;
    const x = Array.from(base.subarray(place * width, (place + 1) * width));
    model.attributes.forEach(({ units, options, values, ends: [low, high] }, a) => {
      if (edits[a] === null) return;
      const at = values ? edits[a] : ((edits[a] - low) / (high - low)) * (options - 1);
      const below = Math.max(0, Math.min(Math.floor(at), options - 2));
      const cell = (option, u) => tables[a][(place * options + option) * units.length + u];
      units.forEach((unit, u) => (x[unit] = cell(below, u) + (at - below) * (cell(below + 1, u) - cell(below, u))));
    });
    return x;
  }

  // Returns class probabilities or a number, and each attribute's share of the top class's relevance under LRP-0,
  // which for these layers is the predictor's input times the gradient.
  function predict() {
    const inputs = [received()];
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
    const relevance = model.attributes.map(({ units }) => units.reduce((sum, u) => sum + slope[u] * inputs[0][u], 0));
    const size = relevance.reduce((sum, r) => sum + Math.abs(r), 0) || 1;
    const odds = logits.map((z) => Math.exp(z - logits[best]));
    const total = odds.reduce((a, b) => a + b);
    const classes = {
      class: odds.map((o) => o / total),
      multilabel: logits.map((z) => 1 / (1 + Math.exp(-z))),
      regression: [model.scale[0] + model.scale[1] * logits[0]],
    }[model.task];
    return { best, classes, shares: relevance.map((r) => r / size) };
  }

  function showBar(cell, value) {
    cell.replaceChildren();
    add(cell, "span", { className: value < 0 ? "bar against" : "bar" }).style.width = `${4 * Math.abs(value)}rem`;
    cell.append(`${(100 * value).toFixed(1).replace("-0.0", "0.0")}%`);
    cell.dataset.value = value;
  }

  function refresh() {
    const { best, classes, shares } = predict();
    byId("label").textContent = {
      class: model.classes[best],
      multilabel: model.classes.filter((_, j) => classes[j] >= 0.5).join("; ") || "none",
      regression: written(classes[0]),
    }[model.task];
    byId("classes").replaceChildren();
    for (const j of [...classes.keys()].sort((a, b) => classes[b] - classes[a]).slice(0, model.task === "regression" ? 0 : 6)) {
      const row = add(byId("classes"), "tr");
      add(row, "th", { textContent: model.classes[j], scope: "row" });
      showBar(add(row, "td"), classes[j]);
    }
    rows.forEach(({ row, put, shown, share }, a) => {
      const { columns, values, span } = model.attributes[a], own = sample.concepts[columns[values ? said(a) : 0]];
      const text = span ? written : (value) => value.toFixed(2);
      put(edits[a] ?? said(a));
      shown.textContent = text(edits[a] === null ? own : values ? 1 : edits[a]);
      // A row is marked when it shows something other than what the model said.
      const otherValue = Boolean(values) && (edits[a] ?? said(a)) !== said(a);
      row.classList.toggle("edited", otherValue || shown.textContent !== text(own));
      showBar(share, shares[a]);
    });
  }

  // The model's own probability of a concept, or its choice among an attribute's values.
  function said(a) {
    const own = model.attributes[a].columns.map((column) => sample.concepts[column]);
    return own.length > 1 ? own.indexOf(Math.max(...own)) : own[0];
  }

  // Likewise the truth, which is null where it is unknown.
  function truth(a) {
    const own = model.attributes[a].columns.map((column) => sample.truth[column]);
    return own.length > 1 && own[0] !== null ? own.indexOf(1) : own[0];
  }

  // A slider, or a choice among `values`. Returns a function that sets it.
  function addControl(cell, { name: ariaLabel, values, span }, changed) {
    if (!values) {
      const [low, high] = span ?? [0, 1], slider = add(cell, "input", { type: "range", min: 0, max: 1, step: 0.01, ariaLabel });
      const put = watchSlider(slider, (share) => changed(low + share * (high - low)));
      return (value) => {
        put((value - low) / (high - low));
        if (span) slider.ariaValueText = written(value);
      };
    }
    const choice = add(cell, "select", { ariaLabel, oninput: () => changed(choice.selectedIndex) });
    values.forEach((textContent) => add(choice, "option", { textContent }));
    return (index) => (choice.selectedIndex = index);
  }

  function showSample(index) {
    sample = model.samples[(place = index)];
    edits = model.attributes.map(() => null);
    [...byId("samples").children].forEach((button, i) => (button.ariaPressed = i === index));
    Object.assign(byId("picture"), sample.image ? { src: sample.image, hidden: false } : { hidden: true });
    byId("true-label").textContent = sample.label;
    byId("sliders").replaceChildren();
    rows = [];
    const interest = (a) => (model.attributes[a].values || model.attributes[a].span ? 3 : said(a) + (truth(a) === 1));
    for (const a of [...edits.keys()].sort((first, second) => interest(second) - interest(first))) {
      const row = add(byId("sliders"), "tr"), { name, values, span } = model.attributes[a];
      add(row, "th", { textContent: name, scope: "row" });
      const told = truth(a) === null ? "unknown" : span ? written(truth(a)) : (values ?? ["absent", "present"])[truth(a)];
      add(row, "td", { textContent: told, className: "truth" });
      const put = addControl(add(row, "td"), model.attributes[a], (value) => { edits[a] = value; refresh(); });
      rows[a] = { row, put, shown: add(row, "td"), share: add(row, "td") };
    }
    refresh();
  }

  function showModel() {
    model = models[byId("model").selectedIndex];
    layers = model.layers.map((layer) => layer.map(unpack));
    base = unpack(model.base);
    tables = model.attributes.map(({ table }) => unpack(table));
    byId("samples").replaceChildren();
    model.samples.forEach(({ image, row }, i) => {
      const button = add(byId("samples"), "button", { type: "button", onclick: () => showSample(i) });
      if (image) add(button, "img", { src: image, alt: `Test image ${row}` });
      else add(button, "span", { textContent: `Sample ${row}` });
    });
    showSample(0);
  }

  models.forEach(({ title }) => add(byId("model"), "option", { textContent: title }));
  byId("model").onchange = showModel;
  byId("reset").onclick = () => { edits = edits.map(() => null); refresh(); };
  byId("correct").onclick = () => { edits = edits.map((edit, a) => truth(a) ?? edit); refresh(); };
  showModel();
})();
