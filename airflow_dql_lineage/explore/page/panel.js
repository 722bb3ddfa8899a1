// The side panel: an overview, or what is known about the selected table or column.

const ENTRIES_AT_FIRST = 12;
const MOST_READ = 6;
const PRODUCT_KINDS = ["exposure", "dashboard", "notebook", "app", "job"];
const OUTCOMES = ["failed", "warned", "passed"];

class Panel {
  constructor(tables, goTo) {
    Object.assign(this, { tables, goTo });
  }

  show(node, path) {
    const sections = !node
      ? this.#overview()
      : isColumn(node)
        ? this.#column(node, path)
        : this.#table(node.table, path);
    byId("panel").replaceChildren(...sections.filter(Boolean));
    byId("panel").scrollTop = 0;
  }

  #overview() {
    const { tables } = this;
    const total = (count) => tables.reduce((sum, table) => sum + count(table), 0);
    const figure = (number, noun) =>
      element("p", {}, element("b", {}, number.toLocaleString("en")), number === 1 ? noun : `${noun}s`);
    const lastRun = tables
      .map((table) => table.run?.time)
      .filter(Boolean)
      .sort((a, b) => new Date(b) - new Date(a))[0];
    const tagged = tables.flatMap((table) => table.columns.filter((column) => column.tags.length));
    const mostRead = tables.toSorted((a, b) => b.downstream.length - a.downstream.length);
    const key = (keys, text) => [element("dt", {}, element("kbd", {}, keys)), element("dd", {}, text)];
    return [
      element(
        "section",
        {},
        element("h2", {}, "Overview"),
        element("p.hint", {}, "Open a table, then pick a column to light its path."),
        element(
          "div.totals",
          {},
          figure(tables.length, "dataset"),
          figure(
            total((table) => table.columns.length),
            "column",
          ),
          figure(
            total((table) => table.checks.length),
            "test",
          ),
        ),
        lastRun && element("p.hint", {}, `Last run ${timeOf(lastRun)}`),
      ),
      this.#list(
        "Needs attention",
        tables.filter((table) => table.trouble),
        (table) => this.#entry(table.whole),
      ),
      this.#list("Where data ends up", tables.filter(isProduct), (table) => this.#entry(table.whole, ownersOf(table))),
      this.#list("Most read", tables.length > WHOLE_GRAPH_LIMIT ? mostRead.slice(0, MOST_READ) : [], (table) =>
        this.#entry(table.whole, element("span.detail", {}, counted(table.downstream.length, "reader"))),
      ),
      this.#list("Tagged columns", tagged, (column) => this.#entry(column, chip(column.tags[0]))),
      element(
        "section",
        {},
        element("h3", {}, "Keys"),
        element(
          "dl",
          {},
          key("/", "Search"),
          key("← ↑ ↓ →", "Move through the graph"),
          key("Enter", "Open or select"),
          key("+ - 0", "Zoom in, out, to fit"),
          key("Esc", "Clear the selection"),
        ),
      ),
    ];
  }

  #table(table, path) {
    const link =
      /^https?:\/\//i.test(table.url) &&
      element("a", { href: table.url, target: "_blank", rel: "noreferrer" }, table.url);
    const column = (one) =>
      element(
        "button.entry",
        { click: () => this.goTo(one) },
        element("span.name", {}, one.name),
        element("span.detail", {}, one.type),
      );
    return [
      heading(table.whole, table.label, table.caption, table.description, table.tags),
      facts({
        ...runFacts(table),
        Name: table.name,
        Namespace: table.namespace,
        "dbt node": table.dbtId !== table.name && table.dbtId,
        Job: table.run?.job,
        "Loaded from": table.files?.join(", "),
        Link: link || table.url,
      }),
      this.#checks(table.checks),
      ...DIRECTIONS.map((direction) =>
        this.#list(direction === "upstream" ? "Reads" : "Read by", neighbours(table, direction), (one) =>
          this.#entry(one.whole),
        ),
      ),
      this.#products(path),
      this.#list("Columns", table.columns, column),
    ];
  }

  #column(column, path) {
    const { table } = column;
    const values = (direction) =>
      [...path.nodes]
        .filter(([node, mark]) => isColumn(node) && mark.direction === direction && mark.flow <= HASHED)
        .sort(([, a], [, b]) => a.depth - b.depth);
    const value = ([node, mark]) => this.#entry(node, mark.flow === HASHED && chip("hashed", "passed"));
    const uses = edgesAt(column, "downstream").filter((edge) => edge.flow === INDIRECT);
    const isUnknown = table.upstream.some((link) => link.opaque) || table.untraced.includes(column);
    return [
      heading(column, column.name, column.type ?? "column", column.description, column.tags),
      element(
        "section",
        {},
        element("ul", {}, element("li", {}, this.#entry(table.whole))),
        factList(runFacts(table)),
        isUnknown && element("p.hint", {}, "The events do not show every column that this one comes from."),
      ),
      this.#checks(table.checks.filter((check) => check.column === column.name)),
      this.#list("Comes from", values("upstream"), value),
      this.#list("Flows to", values("downstream"), value),
      this.#list("Used as a key in", uses, (edge) => this.#entry(edge.downstream, chip(edge.use))),
      this.#products(path),
    ];
  }

  #products(path) {
    const reached = [...path.tables].filter(([table, mark]) => mark.direction === "downstream" && isProduct(table));
    return this.#list("Ends up in", reached, ([table]) => this.#entry(table.whole, ownersOf(table)));
  }

  #checks(checks) {
    const worstFirst = checks.toSorted((a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome));
    return this.#list("Tests", worstFirst, ({ name, outcome }) =>
      element("span.entry", { title: name }, element("span.name", {}, name), chip(outcome, outcome)),
    );
  }

  #entry(
    node,
    note = !isColumn(node) && node.table.trouble && chip(node.table.trouble.text, node.table.trouble.state),
  ) {
    return element("button.entry", { title: node.table.name, click: () => this.goTo(node) }, summary(node), note);
  }

  /** A long list shows its start, and more on request. */
  #list(title, items, draw) {
    const list = element("ul");
    const grow = (from, to) => {
      list.append(...items.slice(from, to).map((item) => element("li", {}, draw(item))));
      if (items.length <= to) return;
      const click = () => {
        list.lastChild.remove();
        grow(to, to * 10);
        list.children[to].querySelector("button")?.focus();
      };
      list.append(
        element("li", {}, element("button.entry.hint", { click }, `${(items.length - to).toLocaleString("en")} more`)),
      );
    };
    grow(0, ENTRIES_AT_FIRST);
    const count = element("span", {}, items.length.toLocaleString("en"));
    return items.length > 0 && element("section", { "aria-label": title }, element("h3", {}, title, count), list);
  }
}

const isProduct = (table) => PRODUCT_KINDS.includes(table.kind);
const ownersOf = (table) => element("span.detail", {}, table.owners.join(", "));
const timeOf = (text) => new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

function heading(node, title, caption, description, tags) {
  return element(
    "section",
    {},
    element(
      "p.line.hint",
      {},
      summary(node)[0],
      caption,
      tags.map((tag) => chip(tag)),
    ),
    element("h2", {}, title),
    description && element("p.prose", {}, description),
  );
}

function runFacts({ run, owners, rowCount }) {
  return {
    Owner: owners.join(", "),
    "Last run": run && element("span.line", {}, chip(run.state, run.state), timeOf(run.time)),
    "Rows written": rowCount?.toLocaleString("en"),
  };
}

function factList(values) {
  const pairs = Object.entries(values).filter(([, value]) => value);
  return (
    pairs.length > 0 &&
    element(
      "dl",
      {},
      pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
    )
  );
}

const facts = (values) => element("section", {}, factList(values));
