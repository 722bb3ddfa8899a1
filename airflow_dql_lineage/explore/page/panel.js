// The side panel: an overview, or what is known about the selected table or column.

const ENTRIES_AT_FIRST = 12;
const MOST_READ = 6;
const PRODUCT_KINDS = ["exposure", "dashboard", "notebook", "app", "job"];
const OUTCOMES = ["failed", "warned", "passed"];
// The lists of what a column reaches: their titles, directions and flows.
const REACH = [
  ["Comes from", "upstream", [VALUE, HASHED]],
  ["Flows to", "downstream", [VALUE, HASHED]],
  ["Possibly comes from", "upstream", [POSSIBLE]],
  ["Possibly flows to", "downstream", [POSSIBLE]],
  ["Affects indirectly", "downstream", [INDIRECT]],
  ["Depends on indirectly", "upstream", [INDIRECT]],
];

class Panel {
  /** `actions` has `goTo(node)` and `showAll()`. */
  constructor(notices, actions) {
    Object.assign(this, { notices }, actions);
  }

  show({ scope, selected, path, withKeys }) {
    const sections = !selected
      ? this.#overview(scope)
      : isColumn(selected)
        ? this.#column(selected, withKeys ? path : pathOf(selected, true))
        : this.#table(selected.table, path);
    byId("panel").replaceChildren(...sections.filter(Boolean));
    byId("panel").scrollTop = 0;
  }

  #overview(scope) {
    const { tables, own } = scope;
    const failed = own.filter((table) => table.trouble?.state === "failed");
    const stale = own.filter((table) => table.notRefreshed);
    const troubled = own.filter((table) => table.trouble && !["failed", "stale"].includes(table.trouble.state));
    const tagged = tables.flatMap((table) => table.columns.filter((one) => one.tags.length || one.inherited.length));
    const mostRead = tables.toSorted((a, b) => b.downstream.length - a.downstream.length);
    return [
      this.notices.length > 0 &&
        section(
          { "aria-label": "Notices" },
          this.notices.map((text) => element("p.callout.warned", {}, text)),
        ),
      this.#introduction(scope),
      this.#list("Failed", failed, (table) => [this.#entry(table.whole), taskLinks(failedTaskOf(table))]),
      this.#list("Not refreshed", stale, (table) => this.#entry(table.whole)),
      this.#list("Needs attention", troubled, (table) => this.#entry(table.whole)),
      this.#list("Where data ends up", tables.filter(isProduct), (table) => this.#entry(table.whole, ownersOf(table))),
      this.#list("Most read", tables.length > WHOLE_GRAPH_LIMIT ? mostRead.slice(0, MOST_READ) : [], (table) =>
        this.#entry(table.whole, element("span.detail", {}, counted(table.downstream.length, "reader"))),
      ),
      this.#list(
        "Tagged columns",
        tagged.sort((a, b) => Math.sign(b.tags.length) - Math.sign(a.tags.length)),
        (column) => this.#entry(column, chips(tagsOf(column).slice(0, 2))),
      ),
      tables.length > 0 && keyHelp(),
    ];
  }

  #introduction({ dag, task, tables, own }) {
    const total = (count) => tables.reduce((sum, table) => sum + count(table), 0);
    const figure = (number, noun) =>
      element("p", {}, element("b", {}, number.toLocaleString("en")), number === 1 ? noun : `${noun}s`);
    const lastRun = own.reduce((last, { run }) => Math.max(last, run ? Date.parse(run.time) : 0), 0);
    return section(
      {},
      dag && element("p.hint", {}, task ? `Task of ${dag}` : "DAG"),
      element("h2", {}, task || dag || "Overview"),
      tables.length > 0 && element("p.hint", {}, "Open a table, then pick a column to light its path."),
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
      lastRun > 0 && element("p.hint", {}, `Last run ${timeOf(lastRun)}`),
      dag && element("p.links", {}, element("button", { click: () => this.showAll() }, "Show all lineage")),
    );
  }

  #table(table, path) {
    const link =
      /^https?:\/\//i.test(table.url) &&
      element("a", { href: table.url, target: "_blank", rel: "noreferrer" }, table.url);
    const column = (one) =>
      element(
        "button.entry",
        { click: () => this.goTo(one), title: one.name },
        nameOf(one.name),
        chips(tagsOf(one).slice(0, 2)),
        element("span.detail", {}, one.type),
      );
    const reached = ([node, mark]) => this.#entry(node, [flowChip(mark), troubleChip(node.table)]);
    const side = (direction) => {
      const direct = edgesAt(table.whole, direction).map((edge) => [edge[direction], { flow: edge.flow, edge }]);
      const nearest = new Set(direct.map(([node]) => node));
      return [direct, [...path.sides[direction]].filter(([node]) => !nearest.has(node))];
    };
    const [[reads, above], [readers, below]] = DIRECTIONS.map(side);
    const heldBack = [...path.sides.downstream].filter(([node]) => node.table.notRefreshed);
    return [
      heading(table.whole, table.label, table.caption, table.description, table.tags, this.#callout(table)),
      this.#list("Left stale", table.trouble?.state === "failed" ? heldBack : [], ([node]) => this.#entry(node)),
      section(
        {},
        factList({
          ...runFacts(table),
          Name: table.name,
          Namespace: table.namespace,
          "dbt node": table.dbtId !== table.name && table.dbtId,
          Target: table.target,
          Job: table.run?.job,
          "Loaded from": table.files?.join(", "),
          Link: link || table.url,
        }),
      ),
      this.#checks(table.checks),
      this.#list("Reads", reads, reached),
      this.#list("Read by", readers, reached),
      this.#products(path),
      this.#list("Columns", table.columns, column),
      this.#list("Further upstream", above, reached),
      this.#list("Further downstream", below, reached),
    ];
  }

  #column(column, path) {
    const { table } = column;
    const isUnknown = table.upstream.some((link) => link.opaque) || table.untraced.includes(column);
    const reach = ([title, direction, flows]) => {
      const found = [...path.sides[direction]].filter(([, mark]) => flows.includes(mark.flow));
      found.sort(([, a], [, b]) => a.depth - b.depth);
      return this.#list(title, found, ([node, mark]) => this.#entry(node, flowChip(mark)));
    };
    return [
      heading(column, column.name, column.type ?? "column", column.description, column.tags),
      section(
        {},
        element("ul", {}, element("li", {}, this.#entry(table.whole, null, table.caption))),
        this.#callout(table),
        factList(runFacts(table)),
        isUnknown && element("p.hint", {}, "The events do not show every column that this one comes from."),
      ),
      this.#list("Tags that flow in", taggedOrigins(path), ({ tag, origin, isHashed }) =>
        this.#entry(origin, [chip(tag, "tag"), chip(isHashed ? "hashed" : "not hashed", isHashed ? "passed" : "")]),
      ),
      this.#checks(table.checks.filter((check) => check.column === column.name)),
      ...REACH.map(reach),
      this.#products(path),
    ];
  }

  /** Why a table is not what its last run was to make it. */
  #callout(table) {
    const { run, notRefreshed, isDeleted } = table;
    const box = (state, title, ...lines) => element(`div.callout.${state}`, {}, element("b", {}, title), ...lines);
    if (notRefreshed) {
      const { reason, table: cause, task, time } = notRefreshed;
      const why = cause ? element("button.link", { click: () => this.goTo(cause.whole) }, reason) : reason;
      return box("stale", "Not refreshed", element("p", {}, "Because ", why, ` on ${timeOf(time)}.`), taskLinks(task));
    }
    if (isDeleted) return box("warned", "Deleted in dbt", "It is shown until the tables that read it are built again.");
    return (
      hasFailed(table) &&
      box(
        "failed",
        `The last run ${run.state === "failed" ? "failed" : "was aborted"}`,
        run.message && element("p.prose", {}, run.message),
        taskLinks(run.task),
      )
    );
  }

  #products(path) {
    const marks = new Map();
    for (const [{ table }, mark] of path.sides.downstream)
      if (isProduct(table) && !marks.has(table)) marks.set(table, mark);
    return this.#list("Ends up in", [...marks], ([table, mark]) =>
      this.#entry(table.whole, flowChip(mark), [table.caption, ...table.owners].join(" · ")),
    );
  }

  #checks(checks) {
    const worstFirst = checks.toSorted((a, b) => OUTCOMES.indexOf(a.outcome) - OUTCOMES.indexOf(b.outcome));
    return this.#list("Tests", worstFirst, ({ name, outcome, earlier, task }) => [
      element(
        "span.entry",
        { title: earlier ? `${name}\nFrom an earlier run, on ${timeOf(earlier)}` : name },
        element("span.name", {}, name),
        earlier ? chip(`${outcome} earlier`, outcome === "passed" ? "" : "warned") : chip(outcome, outcome),
      ),
      taskLinks(task),
    ]);
  }

  #entry(
    node,
    note = !isColumn(node) && troubleChip(node.table),
    detail = isColumn(node) ? undefined : detailOf(node.table),
  ) {
    const title = [node.table.name, node.name].filter(Boolean).join(".");
    return element("button.entry", { title, click: () => this.goTo(node) }, summary(node, detail), note);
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
    return items.length > 0 && section({ "aria-label": title }, element("h3", {}, title, count), list);
  }
}

const section = (attributes, ...children) => element("section", attributes, ...children);
const isProduct = (table) => PRODUCT_KINDS.includes(table.kind);
const ownersOf = (table) => element("span.detail", {}, table.owners.join(", "));
const failedTaskOf = (table) =>
  (hasFailed(table) ? table.run : table.checks.find((check) => check.outcome === "failed" && !check.earlier))?.task;

/** Each tag that a column inherits, once for every column upstream that has it. */
function taggedOrigins({ sides }) {
  return [...sides.upstream]
    .filter(([node, mark]) => isColumn(node) && mark.flow <= HASHED)
    .flatMap(([origin, mark]) => origin.tags.map((tag) => ({ tag, origin, isHashed: mark.flow === HASHED })))
    .filter(({ tag }) => !/=false$/i.test(tag));
}

function heading(node, title, caption, description, tags, callout) {
  const { qualifier } = node.table;
  return section(
    {},
    element(
      "p.line.hint",
      {},
      summary(node)[0],
      caption,
      qualifier && chip(qualifier),
      tags.map((tag) => chip(tag, "tag")),
    ),
    element("h2", {}, title),
    description && element("p.prose", {}, description),
    callout,
  );
}

/** A table that has failed or is held back has its rows from the last run that built it. */
function runFacts({ run, build, notRefreshed, owners, rowCount }) {
  const isCurrent = run?.state === "succeeded" && !notRefreshed;
  const built = run?.state === "succeeded" ? run : build;
  const line = (...parts) => element("span.line", {}, ...parts);
  return {
    Owner: owners.join(", "),
    "Last run":
      run && !notRefreshed && line(chip(run.state, run.state), timeOf(run.time), isCurrent && taskLinks(run.task)),
    "Last built": !isCurrent && built && line(timeOf(built.time), taskLinks(built.task)),
    "Rows written":
      rowCount !== undefined && line(rowCount.toLocaleString("en"), run && !isCurrent && chip("earlier run")),
  };
}

function factList(values) {
  const pairs = Object.entries(values).filter(([, value]) => value);
  const terms = pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return pairs.length > 0 && element("dl", {}, terms);
}

function keyHelp() {
  const key = (keys, text) => [element("dt", {}, element("kbd", {}, keys)), element("dd", {}, text)];
  return section(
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
  );
}
