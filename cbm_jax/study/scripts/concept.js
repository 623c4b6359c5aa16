// One row of the list of concepts: a slider, or a choice among values, with its Reset.
//
// A row's position is the slider's value or the chosen column, and null while it is the model's
// own. `changed` gets each new position, whether it may be one of a run of key presses, and the
// position before.
function startConcept(row, changed) {
  const slider = row.querySelector("[type=range]"), reset = row.querySelector(".reset");
  const radios = [...row.querySelectorAll("[type=radio]")], own = Number(row.dataset.own);
  let position = row.classList.contains("edited") ? Number(row.dataset.position) : null;
  let byPointer = false;

  const showValue = (value) => (row.querySelector(".value").textContent = value.toFixed(2));
  const setSlider = slider && watchSlider(slider, showValue, choose);

  function show(next) {
    position = next;
    row.classList.toggle("edited", position !== null);
    reset.disabled = position === null;
    for (const radio of radios) radio.checked = Number(radio.value) === (position ?? own);
    if (slider) {
      setSlider((position ?? own).toFixed(2));
      showValue(position ?? own);
    }
  }

  function choose(next) {
    if (next === position) return;
    const before = position;
    show(next);
    changed(next, !byPointer, before);
    byPointer = false;
  }

  row.addEventListener("pointerdown", () => (byPointer = true));
  row.addEventListener("keydown", () => (byPointer = false));
  for (const radio of radios) radio.addEventListener("change", () => choose(Number(radio.value)));
  reset.addEventListener("click", () => {
    show(null);
    (slider ?? radios.find((radio) => radio.checked)).focus({ preventScroll: true });
    changed(null, false);
  });
  const looksLike = (other) => (position ?? own).toFixed(2) === (other ?? own).toFixed(2);
  return { categorical: !slider, looksLike, follow: (next) => next === position || show(next) };
}
