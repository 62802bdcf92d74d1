import { curlLine } from "./api.js";

/** What the two halves of the page share: a form, its curl line, and one request at a time. */
export class Panel {
  #running = new AbortController();

  /** `body()` reads the form. `work(body, signal)` asks, shows the answer and returns a remark. */
  constructor(section, route, { body, work, clear }) {
    Object.assign(this, { section, route, body, work, clear });
    this.form = section.querySelector("form");
    this.error = section.querySelector("[role=alert]");
    this.status = section.querySelector("[role=status]");
    this.code = section.querySelector(".curl code");
    this.copy = section.querySelector(".curl button");
    this.copy.addEventListener("click", () => this.#copyCurl());
    section.addEventListener("input", ({ target }) => target.form && this.showCurl());
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.run();
      this.#bringOutputIntoView();
    });
    // The browser can point at a wrong value only while it is in view.
    this.form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  }

  reset() {
    this.#running.abort();
    this.clear();
    this.error.textContent = this.status.textContent = "";
    this.section.hidden = false;
    this.showCurl();
  }

  async run() {
    this.reset();
    const { signal } = (this.#running = new AbortController());
    this.status.textContent = "Working…";
    try {
      const remark = await this.work(this.body(), signal);
      if (!signal.aborted) this.status.textContent = remark;
    } catch (error) {
      if (signal.aborted) return;
      this.reset();
      this.error.textContent = error.message;
    }
  }

  showCurl(body = this.body()) {
    this.code.textContent = curlLine(this.route, body);
    this.copy.textContent = "Copy";
  }

  #bringOutputIntoView() {
    const output = this.section.querySelector(".output");
    const { top } = output.getBoundingClientRect();
    if (top < 0 || top > 0.75 * innerHeight) output.scrollIntoView();
  }

  async #copyCurl() {
    try {
      await navigator.clipboard.writeText(this.code.textContent);
      this.copy.textContent = "Copied";
    } catch {
      // Browsers withhold the clipboard from plain HTTP, except on localhost.
      getSelection().selectAllChildren(this.code);
      this.copy.textContent = "Selected: copy it";
    }
  }
}
