"use strict";
// Calls `moved` while a range input's value changes, and `settled` when it is let go.
//
// A browser moves a slider as soon as a finger lands on it, even if the finger is about to scroll
// the page. So under a finger its own changes are undone. Only a sideways drag by one finger counts,
// or a brief tap beside the thumb. A touch that stops a gliding list is no tap.
function watchSlider(slider, moved, settled = () => {}) {
  const SLOP = 8, THUMB = 16; // Pixels.
  const LONGEST_TAP = 450, STILL = 250; // Milliseconds.
  let press = null, timer, scrolled = -Infinity;
  addEventListener("scroll", ({ timeStamp }) => (scrolled = timeStamp), true);
  const on = (names, listener) => names.split(" ").forEach((name) => slider.addEventListener(name, listener));
  const hold = (value) => {
    slider.value = value;
    press.value = slider.valueAsNumber;
    moved(slider.valueAsNumber);
  };
  const track = () => slider.getBoundingClientRect().width - THUMB;
  const under = (x) => (x - slider.getBoundingClientRect().left - THUMB / 2) / track();
  const settle = (x) => {
    hold(under(x));
    if (press.value !== press.start) settled(press.value);
  };
  const abandon = () => {
    if (!press?.down) return;
    press.gesture = "other";
    if (press.value !== press.start) hold(press.start);
  };
  const anotherFinger = ({ isPrimary }) => isPrimary || abandon();
  slider.style.touchAction = "pan-y pinch-zoom";

  on("pointerdown keydown", ({ pointerType, isPrimary, clientX: x, clientY: y, timeStamp }) => {
    if (press?.down && pointerType === "touch") return abandon();
    clearTimeout(timer);
    const start = slider.valueAsNumber, onThumb = Math.abs(under(x) - start) * track() <= 0.7 * THUMB;
    // A mouse is left to the browser, but for a press on the thumb, which a tremor would move.
    press = pointerType === "touch" || onThumb ? { x, y, timeStamp, start, onThumb, value: start, down: true, byMouse: pointerType !== "touch" } : null;
    if (press && !isPrimary) abandon();
    if (press) addEventListener("pointerdown", anotherFinger, true);
  });
  on("pointermove", ({ clientX, clientY }) => {
    if (!press?.down) return;
    const across = Math.abs(clientX - press.x), along = Math.abs(clientY - press.y);
    if (press.byMouse && across > 2) press.gesture ??= "drag";
    if (!press.byMouse && Math.max(across, along) > SLOP) press.gesture ??= across > along ? "drag" : "other";
    if (press.gesture === "drag") hold(under(clientX));
  });
  on("pointerup pointercancel", ({ type, clientX, timeStamp }) => {
    if (!press?.down) return;
    if (type === "pointercancel") abandon();
    removeEventListener("pointerdown", anotherFinger, true);
    press.down = false;
    // Chromium gives no click for a tap on a slider.
    const brief = timeStamp - press.timeStamp < LONGEST_TAP && press.timeStamp - scrolled > STILL;
    if (press.gesture === "drag") settle(clientX);
    else if (brief && !press.gesture && !press.onThumb) settle(press.x);
  });
  // A tap is followed by mouse events. After those, a screen reader may set the value.
  on("pointerup touchend touchcancel", () => {
    clearTimeout(timer);
    timer = setTimeout(() => (press = press?.down ? press : null), 500);
  });
  on("input", () => (press ? (slider.value = press.value) : moved(slider.valueAsNumber)));
  on("change", () => press || settled(slider.valueAsNumber));

  // Sets the value from outside.
  return (value) => {
    slider.value = value;
    if (press) press.value = slider.valueAsNumber;
  };
}
