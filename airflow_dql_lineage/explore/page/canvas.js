// Draws tables as cards, where dagre places them, and the edges between them.

const SIZES = { head: 44, row: 22, inset: 4 };
const [MIN_WIDTH, MAX_WIDTH] = [140, 250];
const GAPS = { narrowest: 40, withButtons: 84, widest: 160 };
const [ROOM_PER_CARD, ROOM_PER_OPEN_CARD, MAX_STRETCH] = [84, 170, 1.45];
const FLOW_CLASSES = ["value", "value", "indirect", "possible"];
// Above this many links, dagre's best ranking and ordering take seconds.
const LINKS_LAID_OUT_WELL = 200;

class Canvas {
  /** For each table on show: its box, its card, and the columns that it lists. */
  places = new Map();
  #ruler = document.createElement("canvas").getContext("2d");
  #font = getComputedStyle(document.body).fontFamily;

  /** `actions` has `toggle(table)`, `select(node)`, `open(table)` and `extend(table, direction)`. */
  constructor(actions) {
    this.actions = actions;
    for (const [name, size] of Object.entries(SIZES)) byId("world").style.setProperty(`--${name}`, `${size}px`);
  }

  draw({ shown, opened, path }) {
    this.places = new Map(
      [...shown].sort((a, b) => a.id - b.id).map((table) => [table, this.#measure(table, opened, path)]),
    );
    const links = [...this.places.keys()].flatMap((table) => table.upstream.filter((link) => shown.has(link.upstream)));
    const routes = this.#layOut(links);
    const inReadingOrder = [...this.places].sort(([, a], [, b]) => a.x - b.x || a.y - b.y);
    byId("cards").replaceChildren(
      ...inReadingOrder.map(([table, place]) => (place.card = this.#card(table, place, path))),
    );
    byId("edges").replaceChildren(...this.#edges(routes, path));
  }

  /** The button that stands for a node, or else its table's. */
  buttonOf(node) {
    const place = this.places.get(node.table);
    return place?.card.querySelectorAll(".head, .row")[place.columns.indexOf(node) + 1];
  }

  #measure(table, opened, path) {
    const isOpen = opened.has(table) && table.columns.length > 0;
    const columns = isOpen ? table.columns : table.columns.filter((column) => path?.nodes.has(column));
    const rest = columns.length ? table.columns.length - columns.length : 0;
    const rows = columns.length + (rest ? 1 : 0);
    const needed = Math.max(
      this.#width(table.label, "600 13px") + 70,
      this.#width(table.caption, "11px") + 70,
      ...columns.map((column) => this.#width(column.name, "600 12px") + (badgeOf(column, path) ? 100 : 70)),
    );
    const width = Math.min(MAX_WIDTH, Math.max(MIN_WIDTH, Math.ceil(needed)));
    return { isOpen, columns, rest, width, height: SIZES.head + (rows && rows * SIZES.row + 2 * SIZES.inset) };
  }

  #width(text, font) {
    this.#ruler.font = `${font} ${this.#font}`;
    return this.#ruler.measureText(text.slice(0, 80)).width;
  }

  /** Places the boxes, and returns for each link the passages on which it crosses the ranks between its ends. */
  #layOut(links) {
    const graph = new dagre.graphlib.Graph();
    const isDense = links.length > LINKS_LAID_OUT_WELL;
    graph.setGraph({ rankdir: "LR", nodesep: 20, edgesep: 8, ranker: isDense ? "tight-tree" : "network-simplex" });
    for (const [table, { width, height }] of this.places) graph.setNode(`t${table.id}`, { width, height });
    const ends = (link) => [`t${link.upstream.id}`, `t${link.downstream.id}`];
    for (const link of links) graph.setEdge(...ends(link), {});
    dagre.layout(graph, { disableOptimalOrderHeuristic: links.length > 3 * LINKS_LAID_OUT_WELL });

    const ranks = new Map();
    for (const [table, place] of this.places) {
      const { x, y } = graph.node(`t${table.id}`);
      place.level = y;
      if (!ranks.has(Math.round(x))) ranks.set(Math.round(x), { places: [] });
      ranks.get(Math.round(x)).places.push(place);
    }
    const inOrder = [...ranks].sort(([a], [b]) => a - b).map(([, rank]) => rank);
    const stretch = this.#verticalStretch(inOrder, this.#spread(inOrder));
    for (const place of this.places.values()) place.y = Math.round(place.level * stretch - place.height / 2);
    const passages = (link) =>
      graph
        .edge(...ends(link))
        .points.slice(1, -1)
        .flatMap(({ x, y }) => {
          const rank = ranks.get(Math.round(x));
          return rank ? [{ x: rank.x + rank.width / 2, y: y * stretch, half: rank.width / 2 }] : [];
        });
    return new Map(links.map((link) => [link, passages(link)]));
  }

  /** Gives the cards of a rank one width, and the gaps between ranks the window's spare room. Returns the width. */
  #spread(ranks) {
    for (const rank of ranks) rank.width = Math.max(...rank.places.map((place) => place.width));
    const { clientWidth, clientHeight } = byId("viewport");
    const height = Math.max(clientHeight, ...ranks.map((rank) => rank.places.length * ROOM_PER_CARD));
    const room = ((clientWidth - 2 * MARGIN.x) * height) / (clientHeight || 1);
    const spare = room - ranks.reduce((sum, rank) => sum + rank.width, 0);
    const hasButtons = [...this.places.keys()].some((table) => DIRECTIONS.some((side) => this.#hidden(table, side)));
    const gap = Math.min(
      GAPS.widest,
      Math.max(hasButtons ? GAPS.withButtons : GAPS.narrowest, spare / (ranks.length - 1 || 1)),
    );
    let x = 0;
    for (const rank of ranks) {
      rank.x = x;
      for (const place of rank.places) Object.assign(place, { x, width: rank.width });
      x += rank.width + Math.round(gap);
    }
    return x;
  }

  /** A long, flat graph gets more air. This goes by the number of cards, so that it holds while they open. */
  #verticalStretch(ranks, width) {
    const { clientWidth, clientHeight } = byId("viewport");
    const needed = Math.max(1, ...ranks.map((rank) => rank.places.length)) * ROOM_PER_OPEN_CARD;
    return Math.min(MAX_STRETCH, Math.max(1, (width * clientHeight) / (clientWidth || 1) / needed));
  }

  #hidden(table, direction) {
    return neighbours(table, direction).filter((one) => !this.places.has(one)).length;
  }

  #card(table, place, path) {
    const mark = path?.tables.get(table);
    const head = element(
      "button.head",
      {
        title: table.name,
        "aria-expanded": table.columns.length > 0 && String(place.isOpen),
        click: () => this.actions.toggle(table),
      },
      summary(table.whole),
      table.trouble && chip(table.trouble.text, table.trouble.state),
      table.columns.length > 0 && glyph("chevron"),
    );
    const rows = place.columns.map((column) => this.#row(column, path));
    if (place.rest) {
      rows.push(
        element("button.row.rest", { click: () => this.actions.open(table) }, counted(place.rest, "more column")),
      );
    }
    const card = element(
      `div.card.${mark ? `lit.${mark.direction}` : path ? "faded" : ""}`,
      { role: "group", "aria-label": table.name, "data-table": table.id },
      head,
      rows.length > 0 && element("div.rows", {}, rows),
      DIRECTIONS.map((direction) => this.#more(table, direction)),
    );
    Object.assign(card.style, { left: `${place.x}px`, top: `${place.y}px`, width: `${place.width}px` });
    return card;
  }

  #row(column, path) {
    const mark = path?.nodes.get(column);
    return element(
      `button.row.${mark ? `lit.${mark.direction}.${FLOW_CLASSES[mark.flow]}` : ""}`,
      {
        title: [column.name, column.type].filter(Boolean).join("\n"),
        "aria-pressed": String(mark?.direction === "selected"),
        "data-column": column.name,
        click: () => this.actions.select(column),
      },
      element("span.name", {}, column.name),
      badgeOf(column, path),
      element("span.detail", {}, column.type),
    );
  }

  #more(table, direction) {
    const number = this.#hidden(table, direction);
    const label = `Show more of the ${counted(number, "hidden table")} ${direction} of ${table.label}`;
    const attributes = { "aria-label": label, title: label, click: () => this.actions.extend(table, direction) };
    return (
      number > 0 &&
      element(`button.more.${direction === "upstream" ? "parents" : "children"}`, attributes, `+${number}`)
    );
  }

  #edges(routes, path) {
    const lit = new Map();
    const litLinks = new Set();
    for (const [edge, { direction, flow }] of path?.edges ?? []) {
      // Where the columns are unknown, one line says all that there is to say.
      if (!routes.has(edge.link) || (flow === POSSIBLE && litLinks.has(edge.link) && !isColumn(edge[direction])))
        continue;
      const d = this.#curve(edge.upstream, edge.downstream, routes.get(edge.link));
      if (!lit.has(d)) lit.set(d, element(`path.lit.${direction}.${FLOW_CLASSES[flow]}`, { d }));
      litLinks.add(edge.link);
    }
    const plain = [...routes]
      .filter(([link]) => !litLinks.has(link))
      .map(([link, route]) =>
        element(path ? "path.faded" : "path", { d: this.#curve(link.upstream.whole, link.downstream.whole, route) }),
      );
    return [...plain, ...[...lit.values()].reverse()];
  }

  #curve(from, to, route) {
    const level = (node) => {
      const { y, columns } = this.places.get(node.table);
      const row = columns.indexOf(node);
      return y + (row < 0 ? SIZES.head / 2 : SIZES.head + SIZES.inset + (row + 0.5) * SIZES.row);
    };
    const [source, target] = [this.places.get(from.table), this.places.get(to.table)];
    // An edge that closes a cycle runs from right to left.
    const sign = source.x < target.x ? 1 : -1;
    let [x, y] = [source.x + source.width, level(from)];
    let d = `M${x} ${y}`;
    for (const passage of [...route, { x: target.x, y: level(to), half: 0 }]) {
      const entry = passage.x - sign * passage.half;
      const pull = sign > 0 ? (entry - x) / 2 : 60;
      d += `C${x + pull} ${y} ${entry - pull} ${passage.y} ${entry} ${passage.y}`;
      [x, y] = [passage.x + sign * passage.half, passage.y];
      d += `H${x}`;
    }
    return d;
  }
}

function badgeOf(column, path) {
  const mark = path?.nodes.get(column);
  if (mark?.direction === "downstream" && mark.flow === HASHED) return chip("hashed", "passed");
  if (column.table.checks.some((check) => check.column === column.name && check.outcome === "failed"))
    return chip("failed", "failed");
  return column.tags.length > 0 && chip(column.tags[0]);
}
