// Connects the filters, the search, the tables and the picture. The selected node is in the URL, so Back works.

const [search, found, panel, limit, choice, colour] = ["search", "found", "panel", "limit", "choice", "colour"].map(
  byId,
);
const fields = ["filter-text", "filter-pair", "filter-sign", "filter-module"].map(byId);
const [textField, pairField, signField, moduleField] = fields;
const edgeTable = new Table(byId("edges"), {
  noun: edges.total < edges.weight.length && byId("left-out") === null ? "pair" : "edge",
  definitions: "edge-meanings",
});
const nodeTable = new Table(byId("nodes"), { noun: "feature", definitions: "node-meanings" });
const neighbourTable = new Table(byId("neighbours"), { noun: "row", definitions: "edge-meanings", pageRows: 12 });
const allEdges = range(edges.weight.length);
const colourings = nodeColumns.filter((column) => column.keys);
const MAX_SEARCH_RESULTS = 50;
let filter;

function getSelectedNode() {
  const node = Number(/^#node=(\d+)$/.exec(location.hash)?.[1]);
  return node < allNodes.length ? node : null;
}

function deselect() {
  if (getSelectedNode() !== null) history.pushState(null, "", "#");
}

const encodeLayerPair = (set, edge) => {
  const [one, other] = [layers.codes[set.source[edge]], layers.codes[set.target[edge]]];
  return Math.min(one, other) * layers.texts.length + Math.max(one, other);
};
const decodeLayerPair = (pair) => [Math.floor(pair / layers.texts.length), pair % layers.texts.length];

// The text is matched whole; if no node has it, each word must be found at either end of an edge.
function readFilter() {
  const [text, pair, sign, group] = [textField.value.trim(), ...fields.slice(1).map((field) => Number(field.value))];
  const whole = text ? [matchNodes(text)] : [];
  const terms =
    !text || whole[0].some(Boolean)
      ? whole
      : text
          .split(/[\s,]+/)
          .filter(normaliseText)
          .map(matchNodes)
          .concat(normaliseText(text) ? [] : whole);
  const inGroup = (node) => !group || modules.codes[node] === group;
  const chosen = fields
    .slice(1)
    .filter((field) => field.value)
    .map((field) => field.selectedOptions[0].text.replace(/ \([\d,]+\)$/, ""));
  return {
    description: [...(text ? [`“${text}”`] : []), ...chosen].join(", "),
    node: (node) =>
      (!text || terms.some((hits) => hits[node])) &&
      inGroup(node) &&
      (!pair || decodeLayerPair(pair).includes(layers.codes[node])),
    edge: (set, edge) =>
      (!sign || set.sign(edge) === sign) &&
      (!pair || encodeLayerPair(set, edge) === pair) &&
      inGroup(set.source[edge]) &&
      inGroup(set.target[edge]) &&
      terms.every((hits) => hits[set.source[edge]] || hits[set.target[edge]]),
  };
}

function applyFilter() {
  filter = readFilter();
  edgeTable.setRows(
    allEdges.filter((edge) => filter.edge(edges, edge)),
    allEdges.length,
  );
  nodeTable.setRows(allNodes.filter(filter.node), allNodes.length);
  byId("clear").disabled = !filter.description;
  showPicture();
}

function showPicture() {
  const node = getSelectedNode();
  choice.hidden = !data.pictures.core || node !== null || Boolean(filter.description);
  panel.hidden = node === null;
  tip.hidden = true;
  setPicture(
    node !== null
      ? buildNeighbourhood(node)
      : !choice.hidden && choice.value === "core"
        ? buildCore()
        : buildOverview(filter),
  );
  if (node !== null) showNode(node);
  limit.max = Math.max(...picture.panes.map((pane) => pane.edges.length));
  limit.value = limit.max;
  showLegend();
}

function showLegend() {
  const entry = (key) =>
    createElement("span", {}, ...(key.colour ? [toSvg([buildLegendMarks(key, 0, 9)], 18, 18)] : []), key.text);
  byId("legend").replaceChildren(...listLegendKeys().map(entry));
  byId("caption").textContent = getCaption();
  byId("shown").value = (limit.value === limit.max ? "" : "strongest ") + formatCount(limit.valueAsNumber, "edge");
}

function showNode(node) {
  const rows = allEdges.filter((edge) => edges.source[edge] === node || edges.target[edge] === node);
  const others = new Uint32Array(allEdges.length);
  for (const edge of rows) others[edge] = edges.source[edge] + edges.target[edge] - node;
  const end = { name: "end", meaning: "Which end of the edge the neighbour is.", texts: ["", "source", "target"] };
  end.codes = others.map((other, edge) => (edges.source[edge] === other ? 1 : 2));
  end.text = (edge) => end.texts[end.codes[edge]];
  const columns = edgeColumns.filter(({ name }) => !/^(source|target)_layer$/.test(name));
  neighbourTable.setColumns([
    createLinkColumn(others, "neighbour"),
    ...(layers ? [gatherColumn(layers, others, "layer")] : []),
    ...columns,
    end,
  ]);
  neighbourTable.setRows(rows);
  byId("neighbours").hidden = !rows.length;
  byId("selected").textContent = getLabel(node);
  byId("about").textContent = describeNode(node);
  const fact = (column) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, formatName(column.name)),
      createElement("dd", {}, column.text(node)),
    );
  byId("facts").replaceChildren(...nodeColumns.filter((column) => column.text(node)).map(fact));
}

search.oninput = () => {
  const query = search.value.trim();
  found.hidden = !query;
  if (!query) return;
  const hits = matchNodes(query);
  const nodes = allNodes
    .filter((node) => hits[node])
    .sort((a, b) => hits[b] - hits[a] || getLabel(a).length - getLabel(b).length);
  const entry = (node) =>
    createNodeLink(node, createElement("b", {}, getLabel(node)), " ", createElement("small", {}, describeNode(node)));
  const more = nodes.length > MAX_SEARCH_RESULTS ? `; the first ${MAX_SEARCH_RESULTS} are listed` : "";
  found.replaceChildren(
    createElement("p", { className: "note" }, `${formatCount(nodes.length, "feature")} found${more}`),
    ...nodes.slice(0, MAX_SEARCH_RESULTS).map(entry),
  );
};
search.onkeydown = (event) => {
  if (event.key === "Enter") found.querySelector("a")?.click();
};

function scrollToPicture() {
  found.hidden = true;
  byId("selected").focus({ preventScroll: true });
  const { top, bottom } = canvas.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) canvas.scrollIntoView();
}
// A link is followed here, and not by the browser, so that the picture comes into view even if the node is already selected.
document.onclick = (event) => {
  const link = event.target.closest("a[href^='#node=']");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (link.hash !== location.hash) history.pushState(null, "", link.hash);
  showPicture();
  scrollToPicture();
};
onhashchange = showPicture;
byId("back").onclick = () => (history.length > 1 ? history.back() : byId("whole").click());
byId("whole").onclick = () => (deselect(), showPicture());
document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.target.matches("input")) byId("whole").click();
};
byId("clear").onclick = () => {
  for (const field of fields) field.value = "";
  applyFilter();
};
byId("reset").onclick = () => {
  [search.value, found.hidden] = ["", true];
  deselect();
  byId("clear").onclick();
};
for (const field of fields) field.oninput = () => (deselect(), applyFilter());
choice.onchange = showPicture;
colour.onchange = () => (update({ colouring: colourings[colour.selectedIndex] }), showLegend());
limit.oninput = () => (update({ limit: limit.valueAsNumber }), showLegend());
byId("save-png").onclick = () => savePicture("png");
byId("save-svg").onclick = () => savePicture("svg");
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("methods"));
  navigator.clipboard?.writeText(byId("methods").textContent);
};

function fillOptions(field, any, values, name) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  field.append(new Option(any, ""));
  for (const [value, total] of [...counts].sort(([a], [b]) => a - b))
    field.append(new Option(`${name(value)} (${formatNumber(total)})`, value));
  field.hidden = !counts.size;
}
const formatLayerPair = (pair) =>
  decodeLayerPair(pair)
    .map((code) => layers.texts[code])
    .join(" – ");
fillOptions(
  pairField,
  "All layers",
  layers ? allEdges.map((edge) => encodeLayerPair(edges, edge)) : [],
  formatLayerPair,
);
fillOptions(
  moduleField,
  "All modules",
  modules.codes.filter((code) => code && modules.texts[code] !== "0"),
  (code) => `module ${modules.texts[code]}`,
);
if (edgeSets.some((set) => set.signed)) signField.append(new Option("No sign", NO_SIGN));
colour.append(...colourings.map((column) => new Option(formatName(column.name))), new Option("none"));
canvas.style.setProperty("--panes", paneSets.length);
const barIndex = 1 + edgeColumns.findIndex(({ name }) => name === "weight" || name === "difference");
edgeTable.setColumns([
  createLinkColumn(edges.source, "source"),
  createLinkColumn(edges.target, "target"),
  ...edgeColumns.slice(0, barIndex),
  createBarColumn(),
  ...edgeColumns.slice(barIndex),
]);
nodeTable.setColumns([
  createLinkColumn(allNodes, (labels ?? names).name),
  ...nodeColumns.filter((column) => column !== labels && column !== names),
]);
if (edgeSets.length > 1 && !layers) colour.value = "none"; // the modules are those of one pane only
view.colouring = colourings[colour.selectedIndex];
applyFilter();
nodeTable.sortBy(getNodeColumn("strength"));
new ResizeObserver(() => update()).observe(canvas);
