const $ = (id) => document.getElementById(id);
const LEAST_DRAG = 6; // pixels. A shorter one is a slip of the hand.
const { token, run, questions } = await (await fetch("/questions")).json();
const history = []; // For each change: the question's number, and its answer before.
let at = questions.findLastIndex((question) => question.kind) + 1;
let drag = null;
let ready = false;
let saving = Promise.resolve();

function draw() {
  const question = questions[at];
  const done = questions.filter((each) => each.kind).length;
  const images = new Set(questions.filter((each) => each.boxes.length).map((each) => `${each.dataset} ${each.split} ${each.row}`));
  $("progress").textContent = `${done} of ${questions.length} answered, on ${images.size} marked image${images.size === 1 ? "" : "s"}. You may stop at any time.`;
  $("name").textContent = question?.attribute ?? "";
  $("name").parentElement.hidden = $("frame").hidden = !question;
  $("finished").hidden = Boolean(question);
  $("back").disabled = at === 0;
  $("undo").disabled = !history.length && !question?.kind;
  $("next").disabled = !question?.kind;
  for (const [id, kind] of [["absent", "not here"], ["unsure", "cannot tell"]]) {
    $(id).disabled = !ready;
    $(id).ariaPressed = String(question?.kind === kind);
  }
  $("boxes").replaceChildren(...[...(question?.boxes ?? []), ...(drag?.box ? [drag.box] : [])].map(([left, top, right, bottom]) => {
    const box = document.createElement("div");
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return box;
  }));
}

// Nothing can be answered until the photograph that it is about is on the screen.
function show(number) {
  [at, ready, drag] = [number, false, null];
  $("frame").style.visibility = "hidden";
  if (questions[at]) $("picture").src = `/image/${at}`;
  draw();
}

function complain(words) {
  $("problem").textContent = words;
  $("problem").hidden = !words;
}

// Saves go one at a time and in order. One that fails is tried until it succeeds.
function save(number, answer) {
  Object.assign(questions[number], answer);
  saving = saving.then(async () => {
    const request = { method: "PUT", headers: { "X-Token": token }, body: JSON.stringify(answer), keepalive: true };
    while (!(await fetch(`/answer/${number}`, request).catch(() => ({}))).ok) {
      complain("Your last mark is not saved. If cbm-jax mark has stopped, start it again and reload.");
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
    complain("");
  });
  draw();
}

function answer(kind, boxes) {
  history.push([at, { kind: questions[at].kind, boxes: questions[at].boxes }]);
  save(at, { kind, boxes });
}

function undo() {
  const boxes = questions[at]?.boxes.slice(0, -1); // After a reload, it takes away the last box.
  const [number, before] = history.pop() ?? [at, { kind: boxes.length ? "marked" : null, boxes }];
  save(number, before);
  if (number !== at) show(number);
}

function boxTo(event) {
  const frame = $("frame").getBoundingClientRect();
  const share = (place, start, side) => Math.min(1, Math.max(0, (place - start) / side));
  const xs = [drag.x, event.clientX].map((x) => share(x, frame.left, frame.width));
  const ys = [drag.y, event.clientY].map((y) => share(y, frame.top, frame.height));
  const box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  return Math.min((box[2] - box[0]) * frame.width, (box[3] - box[1]) * frame.height) < LEAST_DRAG ? null : box;
}

$("picture").onload = ({ target }) => {
  $("frame").style.setProperty("--shape", target.naturalWidth / target.naturalHeight);
  $("frame").style.visibility = "";
  ready = true;
  draw();
};
$("picture").onerror = () => complain("The photograph could not be loaded. Reload to try again.");
// Chromium would take a quick drag for a fling, and the next tap for stopping it.
$("stage").addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
$("stage").onpointerdown = (event) => {
  // A second finger calls the box off.
  drag = ready && event.isPrimary && event.button === 0 ? { id: event.pointerId, x: event.clientX, y: event.clientY } : null;
  if (drag) $("stage").setPointerCapture(event.pointerId);
  draw();
};
$("stage").onpointermove = (event) => {
  if (drag?.id !== event.pointerId) return;
  drag.box = boxTo(event);
  draw();
};
$("stage").onpointerup = $("stage").onpointercancel = (event) => {
  const box = drag?.id === event.pointerId && event.type === "pointerup" && boxTo(event);
  drag = null;
  if (box) answer("marked", [...questions[at].boxes, box]);
  draw();
};
for (const [id, kind] of [["absent", "not here"], ["unsure", "cannot tell"]]) {
  $(id).onclick = () => {
    answer(kind, []);
    show(at + 1);
  };
}
$("next").onclick = () => show(at + 1);
$("back").onclick = () => show(at - 1);
$("undo").onclick = undo;
const KEYS = { " ": "next", arrowright: "next", arrowleft: "back", u: "undo", z: "undo", backspace: "undo", n: "absent", c: "unsure" };
document.onkeydown = (event) => {
  const id = KEYS[event.key.toLowerCase()];
  if (!id || event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z")) return;
  event.preventDefault();
  if (!event.repeat) $(id).click();
};
document.onkeyup = (event) => event.key === " " && event.preventDefault();
$("command").textContent = `cbm-jax repair --out=${run}`;
show(at);
