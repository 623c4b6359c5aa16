// The task page: what each control reports, and keeping the controls in line with the log.

const byId = (id) => document.getElementById(id);

function startTask(form, outbox) {
  startInfluence([...form.querySelectorAll("#influence input")]);
  const list = byId("concepts");
  if (!list) return;
  const suggestion = byId("suggestion"), sort = byId("sort"), controls = new Map();

  const hasChanges = () => outbox.items.some(({ event }) => ["intervention", "reset", "sort"].includes(event?.kind));

  const watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.intersectionRatio >= 0.5)) {
      watcher.unobserve(target);
      outbox.addEvent({ kind: "seen", concept: Number(target.dataset.concept) });
    }
  }, { threshold: 0.5 });

  for (const row of list.children) {
    const concept = Number(row.dataset.concept), details = row.querySelector("details");
    let origin;
    const control = startConcept(row, (position, partOfRun, before) => {
      if (!partOfRun || outbox.run?.control !== row) origin = before;
      else if (control.looksLike(origin)) { // The keys have undone each other.
        control.follow(origin);
        outbox.dropRun();
        suggestion.ariaBusy = hasChanges();
        return;
      }
      const change = control.categorical ? { concept: position, value: 1 } : { concept, value: position };
      suggestion.ariaBusy = true;
      outbox.addEvent(position === null ? { kind: "reset", concept } : { kind: "intervention", ...change }, partOfRun, row);
    });
    controls.set(concept, control);
    watcher.observe(row);
    details?.addEventListener("toggle", () => details.open && outbox.addEvent({ kind: "description", concept }));
    row.querySelector(".map")?.addEventListener("click", ({ currentTarget }) => {
      enlarge(currentTarget);
      outbox.addEvent({ kind: "map", concept });
    });
  }

  function showOrder(order) {
    if (order === sort.dataset.order) return;
    sort.dataset.order = order;
    list.append(...[...list.children].reverse());
    list.scrollTop = 0;
  }
  sort.addEventListener("click", () => {
    showOrder(sort.dataset.order === "high_first" ? "low_first" : "high_first");
    outbox.addEvent({ kind: "sort", order: sort.dataset.order });
  });

  // A reload or another tab may have left the page behind the log.
  outbox.onReply = (logged) => {
    if (outbox.confirmed) return;
    if (suggestion.textContent !== logged.suggestion) suggestion.textContent = logged.suggestion;
    if (hasChanges()) return;
    suggestion.ariaBusy = false;
    controls.forEach((control, concept) => control.follow(logged.edits[concept] ?? null));
    showOrder(logged.sort);
  };

  // The backdrop belongs to the dialog, so a press anywhere closes it, but for the second half of
  // the double click that opened it.
  byId("enlarged")?.addEventListener("click", ({ currentTarget, detail }) => detail > 1 || currentTarget.close());
}

function enlarge(button) {
  byId("enlarged-title").textContent = button.querySelector(".colours").alt;
  byId("enlarged-map").replaceChildren(button.querySelector(".layers").cloneNode(true));
  byId("enlarged").showModal();
}

function startInfluence(boxes) {
  const check = (changed) => {
    for (const box of boxes) {
      if (changed?.checked && (box.name === "neither") !== (changed.name === "neither")) box.checked = false;
    }
    boxes[0]?.setCustomValidity(boxes.some((box) => box.checked) ? "" : "Please tick at least one.");
  };
  for (const box of boxes) box.addEventListener("change", () => check(box));
  check();
}
