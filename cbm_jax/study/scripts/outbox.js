// Everything that a participant does goes out in order, and again until the server has it. Each
// item has a key, by which the server drops one that arrives twice.
const PAUSE = 700; // Milliseconds without a key press that end a run of them.
const PATIENCE = 30_000;
const MOST_AT_ONCE = 50;

const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
const delay = (item) => Math.max(0, Date.now() - item.made);

// Asks until the study answers, and returns the status with the page or the JSON that came.
async function request(address, options = () => ({})) {
  const warning = document.getElementById("offline");
  for (let wait = 500; ; wait = Math.min(1.5 * wait, 3000)) {
    try {
      const reply = await fetch(address, { ...options(), signal: AbortSignal.timeout(PATIENCE) });
      const { status } = reply, text = await reply.text();
      const json = reply.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
      const page = json ? null : new DOMParser().parseFromString(text, "text/html");
      const ours = json || page.getElementById("page");
      if (ours || [400, 403, 409].includes(status)) {
        warning.hidden = true;
        return { status, json, page: ours && page };
      }
    } catch {
      // The network is down, or the server is.
    }
    warning.hidden = false;
    await sleep(wait * (0.5 + Math.random()));
  }
}

class Outbox {
  // `items` outlives a reload, if `save` is called after each change. `leave` gets a form's reply,
  // or a refusal.
  constructor(form, items, save, leave) {
    Object.assign(this, { form, items, save, leave, run: null, busy: false, closed: false });
    this.onReply = () => {};
  }

  get confirmed() {
    return this.items.some((item) => item.fields);
  }

  // Changes to one concept that are `partOfRun` become one event, as one drag is.
  addEvent(event, partOfRun = false, control = null) {
    if (this.confirmed || this.closed) return;
    if (partOfRun && this.run?.control === control) {
      this.run.item.event = event;
    } else {
      const item = this.#add({ event });
      if (event.kind !== "seen") this.run = partOfRun ? { item, control } : null;
    }
    if (partOfRun) {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.endRun(), PAUSE);
    }
    this.save();
    queueMicrotask(() => this.send());
  }

  addForm() {
    if (this.confirmed || this.closed) return;
    // Events that are on their way cannot say that their advice came too late, so the form does.
    const unanswered = this.items.slice(0, MOST_AT_ONCE).map(({ key }) => key).join(" ");
    this.#add({ fields: [...new FormData(this.form), ["unseen", unanswered]] });
    this.save();
    this.endRun();
  }

  dropRun() {
    this.items.splice(this.items.indexOf(this.run.item), 1);
    this.save();
    this.endRun();
  }

  endRun() {
    this.run = null;
    this.send();
  }

  async send() {
    if (this.busy) return;
    this.busy = true;
    while (!this.closed && this.items.length && this.items[0] !== this.run?.item) {
      const end = this.items.findIndex((item) => item.fields || item === this.run?.item);
      const batch = this.items.slice(0, Math.min(end < 0 ? Infinity : end || 1, MOST_AT_ONCE));
      const reply = await (batch[0].fields ? this.#postForm(batch[0]) : this.#postEvents(batch));
      this.closed = !reply.json;
      this.items.splice(0, this.closed ? Infinity : batch.length);
      this.save();
      if (this.closed) this.leave(reply);
      else this.onReply(reply.json);
    }
    this.busy = false;
  }

  #add(content) {
    const item = { ...content, key: crypto.getRandomValues(new Uint32Array(3)).join("-"), made: Date.now() };
    this.items.push(item);
    return item;
  }

  #postForm(item) {
    const body = () => new URLSearchParams([...item.fields, ["key", item.key], ["delay", delay(item)]]);
    return request(this.form.action, () => ({ method: "POST", body: body() }));
  }

  #postEvents(batch) {
    const { step, form_key } = this.form.elements;
    const headers = { "Content-Type": "application/json", "X-Form-Key": form_key.value };
    // Only the suggestion after the last change is shown, and not even that once the answer is given.
    const last = batch.findLast(({ event }) => ["intervention", "reset"].includes(event.kind));
    const sent = (item) => ({ ...item.event, key: item.key, delay: delay(item), unseen: this.confirmed || item !== last });
    const body = () => JSON.stringify({ step: Number(step.value), events: batch.map(sent) });
    return request("event", () => ({ method: "POST", headers, body: body() }));
  }
}
