// The graph, and walks through it. A node is a column, or a table's `whole`.

// The values of graph.Flow.
const [VALUE, HASHED, INDIRECT, POSSIBLE] = [0, 1, 2, 3];
const DIRECTIONS = ["upstream", "downstream"];

function loadTables(tables) {
  for (const [id, table] of tables.entries()) {
    table.id = id;
    table.whole = { table };
    table.columns = table.columns.map(([name, type, description, tags = []]) => ({
      table,
      name,
      type,
      description,
      tags,
    }));
    table.untraced = table.untraced.map((place) => table.columns[place]);
    table.upstream = table.links;
    table.downstream = [];
    table.trouble = troubleOf(table);
    table.caption = captionOf(table);
  }
  for (const table of tables) {
    for (const link of table.links) {
      Object.assign(link, { upstream: tables[link.parent], downstream: table });
      link.upstream.downstream.push(link);
    }
  }
  return tables;
}

function troubleOf({ run, checks }) {
  if (run && run.state !== "succeeded")
    return { state: run.state, text: `run ${run.state}`.replace("run running", "running") };
  for (const state of ["failed", "warned"]) {
    const number = checks.filter((check) => check.outcome === state).length;
    if (number) return { state, text: `${counted(number, "test")} ${state}` };
  }
  return null;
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
      add(parent.whole, child.whole, VALUE);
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

/** What a node comes from and flows to. `nodes` maps each to its direction, depth and the flow of its best path. */
function pathOf(start, withKeys) {
  const nodes = new Map([[start, { direction: "selected", flow: VALUE, depth: 0 }]]);
  const edges = new Map();
  const known = new Map();
  for (const direction of DIRECTIONS) {
    known.clear();
    for (const weakest of [VALUE, HASHED, INDIRECT, POSSIBLE]) {
      const depths = new Map([[start, 0]]);
      for (const [node, depth] of depths) {
        if (!known.has(node)) known.set(node, edgesAt(node, direction));
        for (const edge of known.get(node)) {
          if (edge.flow > weakest || (edge.flow === INDIRECT && !withKeys)) continue;
          const next = edge[direction];
          if (!edges.has(edge)) edges.set(edge, { direction, flow: weakest });
          if (!nodes.has(next)) nodes.set(next, { direction, flow: weakest, depth: depth + 1 });
          if (!depths.has(next)) depths.set(next, depth + 1);
        }
      }
    }
  }
  const tables = new Map();
  for (const [node, mark] of nodes) if (!tables.has(node.table)) tables.set(node.table, mark);
  return { nodes, edges, tables };
}

/** The tables of a path that are nearest to its start. Each side gets its share, and no hub takes it all. */
function nearest(start, path, limit, fanOut) {
  const onPath = new Set([...path.edges.keys()].map((edge) => edge.link));
  const shown = new Set([start]);
  const strength = (table) => path.tables.get(table).flow;
  function* outwards(direction) {
    const queue = new Set([start]);
    for (const table of queue) {
      const next = table[direction].filter((link) => onPath.has(link)).map((link) => link[direction]);
      next.sort((a, b) => strength(a) - strength(b));
      for (const one of next.filter((one) => !queue.has(one)).slice(0, fanOut)) {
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
