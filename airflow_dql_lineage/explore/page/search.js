// The search box and its list of results.

const RESULTS_SHOWN = 30;

class Search {
  #results = [];
  #active = 0;
  #index = null;

  constructor(tables, goTo) {
    Object.assign(this, { tables, goTo, input: byId("search"), list: byId("results") });
    this.input.addEventListener("input", () => this.#update());
    this.input.addEventListener("focus", () => this.#update());
    this.input.addEventListener("blur", () => this.#setOpen(false));
    this.input.addEventListener("keydown", (event) => this.#key(event));
    // A press on the list must not take the focus, which would close it before the click.
    this.list.addEventListener("mousedown", (event) => event.preventDefault());
  }

  /** Every word must occur. Exact names come first, then beginnings, then tables before columns. */
  #find(query) {
    this.#index ??= this.tables
      .flatMap((table) => [
        [table.whole, table.label, [table.name, table.dbtId, table.kind, ...table.tags, ...table.owners].join(" ")],
        ...table.columns.map((column) => [
          column,
          column.name,
          `${table.name}.${column.name} ${column.tags.join(" ")}`,
        ]),
      ])
      .map(([node, name, text]) => ({ node, name: name.toLowerCase(), text: text.toLowerCase() }));
    const words = query.toLowerCase().split(/\s+/);
    const last = words.at(-1).split(".").at(-1);
    const ranks = Array.from({ length: 8 }, () => []);
    for (const { node, name, text } of this.#index) {
      if (!words.every((word) => text.includes(word))) continue;
      const closeness = name === last ? 0 : name.startsWith(last) ? 1 : name.includes(last) ? 2 : 3;
      // A column is not found merely for its table's name.
      const isOnlyByTable = isColumn(node) && words.every((word) => node.table.name.toLowerCase().includes(word));
      if (closeness < 3 || !isOnlyByTable) ranks[2 * closeness + isColumn(node)].push(node);
    }
    return ranks.flat();
  }

  #update() {
    const query = this.input.value.trim();
    const found = query ? this.#find(query) : [];
    this.#results = found.slice(0, RESULTS_SHOWN);
    const options = this.#results.map((node, place) =>
      element("li", { role: "option", id: `result-${place}`, click: () => this.#choose(node) }, summary(node)),
    );
    const rest = found.length - options.length;
    const note = rest
      ? `${rest.toLocaleString("en")} more. Add a word to narrow it down.`
      : !found.length && "Nothing has that name.";
    this.list.replaceChildren(...options, note ? element("li.detail", { role: "presentation" }, note) : "");
    this.#setOpen(Boolean(query));
    this.#activate(0);
  }

  #activate(place) {
    this.#active = (place + this.#results.length) % this.#results.length;
    this.input.removeAttribute("aria-activedescendant");
    for (const [at, option] of this.list.querySelectorAll("[role=option]").entries()) {
      option.ariaSelected = String(at === this.#active);
      if (at !== this.#active) continue;
      this.input.setAttribute("aria-activedescendant", option.id);
      option.scrollIntoView({ block: "nearest" });
    }
  }

  #setOpen(isOpen) {
    this.list.hidden = !isOpen;
    this.input.ariaExpanded = String(isOpen);
  }

  #choose(node) {
    this.input.value = "";
    this.#update();
    this.goTo(node);
  }

  #key(event) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") this.#activate(this.#active + 1);
    else if (event.key === "ArrowUp") this.#activate(this.#active - 1);
    else if (event.key === "Enter" && this.#results.length) this.#choose(this.#results[this.#active]);
    else if (event.key === "Escape") byId("viewport").focus();
    else return;
    event.preventDefault();
  }
}
