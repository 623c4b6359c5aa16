// Sends each page's form, and puts the next page in its place. The browser never navigates, so a
// lost connection cannot show its error page, and Back has no earlier form to bring back.

const NO_COOKIE = "That was not saved, because this browser does not have the study's cookie. Please allow cookies.";
const DOUBLE_TAP = 500; // Milliseconds.
const PREFIX = `study ${location.pathname} `;

// What this page holds that the server does not yet have. That of earlier pages is erased.
function remembered(page) {
  const name = PREFIX + page.dataset.name, blank = { fields: null, outbox: [] };
  try {
    for (const key of Object.keys(localStorage)) {
      if (key.startsWith(PREFIX) && key !== name) localStorage.removeItem(key);
    }
    if (page.dataset.name) {
      const memory = JSON.parse(localStorage.getItem(name)) ?? blank;
      const save = () => localStorage.setItem(name, JSON.stringify(memory));
      save();
      return [memory, save];
    }
  } catch {
    // Storage is off. The page works, but forgets on a reload.
  }
  return [blank, () => {}];
}

function refill(form, fields) {
  const values = new Map(fields);
  for (const field of form.querySelectorAll("[name]:not([type=hidden])")) {
    if (["radio", "checkbox"].includes(field.type)) field.checked = values.get(field.name) === field.value;
    else field.value = values.get(field.name) ?? "";
  }
}

async function show({ status, page }) {
  page ??= (await request(status === 409 ? "./?late" : "./")).page;
  if (!page) return location.reload();
  document.getElementById("page").replaceWith(page.getElementById("page"));
  document.title = page.title;
  const problem = document.getElementById("problem");
  if (status === 403) Object.assign(problem, { textContent: NO_COOKIE, hidden: false });
  scrollTo(0, 0);
  (problem.hidden ? document.querySelector("h1") : problem).focus();
  start();
  history.pushState(null, "", "./");
}

// The second half of a double tap must not land on the next page.
let lastPress;
function shieldLastPress() {
  if (!lastPress || performance.now() - lastPress.timeStamp > 300) return;
  const shield = Object.assign(document.createElement("div"), { className: "shield" });
  Object.assign(shield.style, { left: `${lastPress.clientX}px`, top: `${lastPress.clientY}px` });
  document.body.append(shield);
  setTimeout(() => shield.remove(), DOUBLE_TAP);
}

function start() {
  const page = document.getElementById("page"), form = page.querySelector("form.answers");
  const [memory, save] = remembered(page);
  if (!form) return;
  const outbox = new Outbox(form, memory.outbox, save, show);
  const lock = () => (page.inert = outbox.confirmed);
  if (memory.fields) refill(form, memory.fields);
  if (page.dataset.stage === "task") startTask(form, outbox);
  if (document.getElementById("practice")) startPractice();
  for (const name of ["input", "change"]) {
    form.addEventListener(name, () => {
      memory.fields = [...new FormData(form)];
      save();
    });
  }
  form.addEventListener("submit", (submission) => {
    submission.preventDefault();
    shieldLastPress();
    outbox.addForm();
    lock();
  });
  lock();
  outbox.send();
}

function warnOfPicture(picture, failed) {
  if (picture.id === "sample") document.getElementById("no-picture").hidden = !failed;
}

// A picture that failed to load is asked for again, less and less often.
async function reloadPicture({ target }) {
  if (!(target instanceof HTMLImageElement)) return;
  warnOfPicture(target, true);
  target.dataset.wait = Math.min(1.5 * (target.dataset.wait ?? 700), 20_000);
  await sleep(target.dataset.wait);
  if (target.isConnected) target.src = target.getAttribute("src");
}

history.scrollRestoration = "manual";
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
addEventListener("error", reloadPicture, true);
document.addEventListener("load", ({ target }) => warnOfPicture(target, false), true);
addEventListener("pointerup", (event) => (lastPress = event), true);
for (const target of document.images) {
  if (target.complete && !target.naturalWidth && target.getAttribute("src")) reloadPicture({ target });
}
start();
