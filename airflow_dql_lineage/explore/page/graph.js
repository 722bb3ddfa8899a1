// The graph, and walks through it. A node is a column, or a table's `whole`.

// The values of graph.Flow.
const [VALUE, HASHED, INDIRECT, POSSIBLE] = [0, 1, 2, 3];
const DIRECTIONS = ["upstream", "downstream"];
// Most columns have no tags, and share this list.
const NONE = Object.freeze([]);

function loadTables({ tables, taskRuns }) {
  for (const [id, table] of tables.entries()) {
    table.id = id;
    table.whole = { table };
    table.columns = table.columns.map(([name, type, description, tags = NONE, inherited = NONE]) => ({
      table,
      name,
      type,
      description,
      tags,
      inherited,
    }));
    table.untraced = table.untraced.map((place) => table.columns[place]);
    table.upstream = table.links;
    table.downstream = [];
    for (const record of [table.run, table.build, table.notRefreshed, ...table.checks]) {
      if (record) record.task = taskRuns[record.task];
    }
    if (table.notRefreshed) table.notRefreshed.table = tables[table.notRefreshed.table];
    table.trouble = troubleOf(table);
    table.caption = captionOf(table);
  }
  for (const table of tables) {
    for (const link of table.links) {
      Object.assign(link, { upstream: tables[link.parent], downstream: table });
      link.upstream.downstream.push(link);
    }
    for (const column of table.columns) {
      if (column.inherited === NONE) continue;
      column.inherited = column.inherited.map(([tag, from, place, isHashed]) => ({
        tag,
        origin: tables[from].columns[place],
        isHashed,
      }));
    }
  }
  return tables;
}

function captionOf({ kind, materialized, name }) {
  const isInSchema = ["table", "source", "seed", "model", "snapshot"].includes(kind);
  return [kind === "model" ? (materialized ?? kind) : kind, isInSchema && name.split(".").at(-2)]
    .filter(Boolean)
    .join(" · ");
}

const isColumn = (node) => node.name !== undefined;
const neighbours = (table, direction) => table[direction].map((link) => link[direction]);

/** The edges that leave a node in one direction. Each has its `link`, both its ends, and its `flow`. */
function edgesAt(node, direction) {
  const near = direction === "upstream" ? "downstream" : "upstream";
  const found = [];
  for (const link of node.table[direction]) {
    const { upstream: parent, downstream: child } = link;
    const add = (upstream, downstream, flow, use) => found.push({ link, upstream, downstream, flow, use });
    if (!isColumn(node)) {
      add(parent.whole, child.whole, ...flowBetweenTables(link));
      continue;
    }
    for (const [source, target, flow, use] of link.edges) {
      const ends = { upstream: parent.columns[source], downstream: child.columns[target] ?? child.whole };
      const isKeyOfOwnTable = direction === "upstream" && !isColumn(ends.downstream);
      if (ends[near] === node || isKeyOfOwnTable) add(ends.upstream, ends.downstream, flow, use);
    }
    if (direction === "downstream") {
      for (const reader of link.opaque ? [child.whole] : child.untraced) add(node, reader, POSSIBLE);
    } else if (link.opaque || child.untraced.includes(node)) {
      add(parent.whole, node, POSSIBLE);
    }
  }
  return found;
}

/** Data passes between two tables, unless it is known that only keys are read. */
function flowBetweenTables({ edges, opaque, downstream }) {
  const isKnown = edges.length && !opaque && !downstream.untraced.length;
  if (!isKnown || edges.some(([, , flow]) => flow !== INDIRECT)) return [VALUE];
  return [INDIRECT, [...new Set(edges.flatMap(([, , , use]) => use.split(", ")))].join(", ")];
}

/**
 * What a node comes from and flows to, as `impact` finds it. A node's mark has its direction, and the depth, flow and
 * last edge of its best path. `sides` has the marks of each direction, which in a cycle share nodes.
 */
function pathOf(start, withKeys) {
  const edges = new Map();
  const sides = {};
  for (const direction of DIRECTIONS) {
    const known = new Map();
    const marks = (sides[direction] = new Map());
    for (const weakest of [VALUE, HASHED, INDIRECT, POSSIBLE]) {
      const depths = new Map([[start, 0]]);
      for (const [node, depth] of depths) {
        if (!known.has(node)) known.set(node, edgesAt(node, direction));
        for (const edge of known.get(node)) {
          if (edge.flow > weakest || (edge.flow === INDIRECT && isColumn(node) && !withKeys)) continue;
          const next = edge[direction];
          if (!edges.has(edge)) edges.set(edge, { direction, flow: weakest, depth: depth + 1 });
          if (!marks.has(next) && next !== start) marks.set(next, { direction, flow: weakest, depth: depth + 1, edge });
          if (!depths.has(next)) depths.set(next, depth + 1);
        }
      }
    }
  }
  const nodes = new Map([[start, { direction: "selected", flow: VALUE, depth: 0 }]]);
  for (const [node, mark] of [...sides.upstream, ...sides.downstream]) if (!nodes.has(node)) nodes.set(node, mark);
  const tables = new Map();
  for (const [node, mark] of nodes) if (!tables.has(node.table)) tables.set(node.table, mark);
  return { start, nodes, edges, tables, sides };
}

/** The tables one step from a path's start, on each side. Those that matter most come first. */
function ringOf(path) {
  const taken = new Set([path.start.table]);
  const side = (direction) =>
    edgesAt(path.start, direction)
      .filter((edge) => path.nodes.has(edge[direction]))
      .map((edge) => edge[direction].table)
      .filter((table) => !taken.has(table) && taken.add(table))
      .sort(byImportance(path));
  return { upstream: side("upstream"), downstream: side("downstream") };
}

const byImportance = (path) => (a, b) =>
  path.tables.get(a).flow - path.tables.get(b).flow || Boolean(b.trouble) - Boolean(a.trouble);

/** A path's start, its ring, and the nearest tables beyond. Each side gets its share, and no hub takes it all. */
function nearest(path, ring, { limit, fanOut }) {
  const onPath = new Set([...path.edges.keys()].map((edge) => edge.link));
  const shown = new Set([path.start.table, ...ring.upstream, ...ring.downstream]);
  const leftOut = new Set(Object.values(ringOf(path)).flat());
  function* outwards(direction) {
    const queue = new Set(ring[direction]);
    for (const table of queue) {
      const next = table[direction].filter((link) => onPath.has(link)).map((link) => link[direction]);
      const unseen = next.filter((one) => !shown.has(one) && !leftOut.has(one));
      for (const one of unseen.sort(byImportance(path)).slice(0, fanOut)) {
        queue.add(one);
        yield one;
      }
    }
  }
  let sides = DIRECTIONS.map(outwards);
  while (sides.length && shown.size < limit) {
    sides = sides.filter((side) => {
      const { value } = side.next();
      return value && shown.add(value);
    });
  }
  return shown;
}
