"use strict";
const slider = document.getElementById("wings");
slider.oninput = () => {
  slider.nextElementSibling.value = slider.valueAsNumber.toFixed(2);
  document.getElementById("suggestion").textContent = slider.valueAsNumber >= 0.5 ? "bird" : "mouse";
};
document.querySelector("#practice button").onclick = () => {
  slider.value = slider.defaultValue;
  slider.oninput();
};
