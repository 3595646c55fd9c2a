// What the picture shows: the core, the overview or one node's neighbours, with a pane for each set of edges.

const canvas = byId("picture");
const view = { zoom: 1, x: 0, y: 0, limit: Infinity, hovered: null, colouring: null };
const topDegree = degree.reduce((maximum, each) => Math.max(maximum, each), 1);
const paneSets = [...edgeSets.slice(1), edges];
let picture; // `at` maps each drawn node to its point, in the order in which they get labels

const listEnds = (set, chosen) => chosen.flatMap((edge) => [set.source[edge], set.target[edge]]);
const getPoint = (node) => [points[2 * node], points[2 * node + 1]];
const buildPanes = (keep) => paneSets.map((set) => ({ set, edges: set.strongest.filter((edge) => keep(set, edge)) }));
const createSubgraphFilter = (at) => (set, edge) => at.has(set.source[edge]) && at.has(set.target[edge]);

function buildOverview(filter) {
  const panes = buildPanes(filter.edge);
  const passed = panes.at(-1).edges.length;
  for (const pane of panes) pane.edges = pane.edges.slice(0, settings.drawnEdges);
  const linked = new Set(panes.flatMap((pane) => listEnds(pane.set, pane.edges)));
  const nodes = settings.nodeTotal <= settings.everyNode ? allNodes.filter(isNode) : [...linked];
  nodes.sort((a, b) => (filter.description && filter.node(b) - filter.node(a)) || compareByDegree(a, b));
  const drawn = panes.at(-1).edges.length;
  const sentences = filter.description
    ? [`Filter: ${filter.description}; ${formatNumber(passed)} of ${formatCount(edges.total, "edge")}.`]
    : [];
  if (drawn < (filter.description ? passed : edges.total)) {
    sentences.push(
      `Drawn: the ${formatNumber(drawn)} strongest of ${formatNumber(filter.description ? passed : edges.total)} edges; ${formatNumber(nodes.length)} of ${formatNumber(settings.nodeTotal)} nodes.`,
    );
  } else if (!edges.total) {
    sentences.push(byId("no-edge").textContent);
  } else if (!filter.description && nodes.length < settings.nodeTotal) {
    sentences.push(
      `Not drawn: ${formatNumber(settings.nodeTotal - nodes.length)} of ${formatNumber(settings.nodeTotal)} nodes, for lack of an edge.`,
    );
  }
  const isFaint = (node) => filter.description && !linked.has(node);
  const layoutNodeCount = filter.description ? Math.min(settings.nodeTotal, 4 * nodes.length) : 0; // filtered nodes stay close together
  return {
    at: new Map(nodes.map((node) => [node, getPoint(node)])),
    panes,
    isFaint,
    layoutNodeCount,
    caption: sentences.join(" "),
  };
}

function buildCore() {
  const { nodes, caption } = data.pictures.core;
  const coordinates = decodeArray(data.pictures.core.points);
  const at = new Map(
    nodes
      .map((node, index) => [node, [coordinates[2 * index], coordinates[2 * index + 1]]])
      .sort(([a], [b]) => compareByDegree(a, b)),
  );
  return { at, panes: buildPanes(createSubgraphFilter(at)), caption };
}

// The node is in the middle. A few neighbours lie on a ring; many fill a disc, the strongest nearest.
function buildNeighbourhood(centre) {
  const incidentPanes = buildPanes((set, edge) => set.source[edge] === centre || set.target[edge] === centre);
  const others = [...new Set(incidentPanes.reverse().flatMap((pane) => listEnds(pane.set, pane.edges)))].filter(
    (node) => node !== centre,
  );
  const getAngle = (node) =>
    Math.atan2(getPoint(node)[1] - getPoint(centre)[1], getPoint(node)[0] - getPoint(centre)[0]);
  const onRing = others.length <= 24;
  if (onRing) others.sort((a, b) => getAngle(a) - getAngle(b));
  const at = new Map([[centre, [0, 0]]]);
  others.forEach((node, index) => {
    const angle = index * Math.PI * (onRing ? 2 / others.length : 3 - Math.sqrt(5)) - 3;
    const radius = onRing ? 1 : Math.sqrt((index + 4) / (others.length + 3));
    at.set(node, [radius * Math.cos(angle), radius * Math.sin(angle)]);
  });
  const caption = isNode(centre)
    ? `${getUniqueLabel(centre)} and its ${formatCount(others.length, "neighbour")}.${others.length > 1 ? " Edges among them are faint." : ""}`
    : `${getUniqueLabel(centre)} was set aside: ${statuses.text(centre)}.`;
  return { at, panes: buildPanes(createSubgraphFilter(at)), centre, caption };
}

function setPicture(next) {
  picture = next;
  const all =
    picture.centre === undefined
      ? [...picture.at.values()]
      : [
          [-1, -1],
          [1, 1],
        ];
  const [low, high] = [Math.min, Math.max].map((pick) =>
    [0, 1].map((axis) => all.reduce((best, point) => pick(best, point[axis]), all[0]?.[axis] ?? 0)),
  );
  picture.topWeight = Math.max(...picture.panes.map(({ set, edges }) => Math.abs(set.weight[edges[0]] ?? 0)));
  picture.extent = [0, 1].map((axis) => Math.max((high[axis] - low[axis]) / 2, 1e-3));
  update({ zoom: 1, x: (low[0] + high[0]) / 2, y: (low[1] + high[1]) / 2, limit: Infinity, hovered: null });
}

// Each pane's box and scale, and the typical size of a node in it.
function computeFrames() {
  const [total, isNarrow] = [paneSets.length, canvas.clientWidth < canvas.clientHeight];
  const columns = isNarrow ? 1 : total <= 3 ? total : Math.ceil(Math.sqrt(total));
  const [width, height] = [canvas.clientWidth / columns, canvas.clientHeight / Math.ceil(total / columns)];
  const margin = picture.at.size > 300 ? 20 : Math.min(42, width / 12);
  const [wide, tall] = [
    (width / 2 - 1.4 * margin) / picture.extent[0],
    (height / 2 - margin - 10 * (total > 1)) / picture.extent[1],
  ];
  const [across, down] = [
    Math.min(wide, 1.4 * tall) * view.zoom,
    Math.min(tall, (picture.centre === undefined ? 2.2 : 1.4) * wide) * view.zoom,
  ];
  const mark = Math.min(
    13,
    width / 42,
    0.15 * Math.sqrt((width * height) / (picture.layoutNodeCount || picture.at.size || 1)) * view.zoom ** 0.7,
  );
  return picture.panes.map((pane, index) => {
    const box = { left: (index % columns) * width, top: Math.floor(index / columns) * height, width, height };
    const x = (node) => box.left + width / 2 + (picture.at.get(node)[0] - view.x) * across;
    const y = (node) => box.top + height / 2 - (picture.at.get(node)[1] - view.y) * down;
    const radius = (node) => mark * (node === picture.centre ? 1.3 : 0.45 + 0.7 * Math.sqrt(degree[node] / topDegree));
    return { ...pane, box, across, down, mark, x, y, radius };
  });
}

function buildLayers(hovered = view.hovered) {
  return computeFrames().flatMap((frame) => {
    const { box, set, mark, x, y } = frame;
    const touches = (node) => (edge) => set.source[edge] === node || set.target[edge] === node;
    const line = (edge, fade, size) => {
      const [from, to, strength] = [set.source[edge], set.target[edge], Math.abs(set.weight[edge]) / picture.topWeight];
      const style = {
        width: 0.4 + size * (0.04 + 0.55 * strength),
        opacity: fade * (0.35 + 0.55 * Math.sqrt(strength)),
      };
      return { x1: x(from), y1: y(from), x2: x(to), y2: y(to), colour: getSignColour(set.sign(edge)), ...style };
    };
    const dot = (node, opacity, minimum) => ({
      ...getLegendKey(node),
      x: x(node),
      y: y(node),
      radius: Math.max(frame.radius(node), minimum),
      opacity,
    });
    const isInside = (node) =>
      x(node) > box.left && x(node) < box.left + box.width && y(node) > box.top && y(node) < box.top + box.height;
    const [shown, visible, fade] = [
      frame.edges.slice(0, view.limit),
      [...picture.at.keys()].filter(isInside),
      hovered === null ? 1 : 0.16,
    ];
    const isAside = (edge) => picture.centre !== undefined && !touches(picture.centre)(edge);
    const whole = {
      box,
      lines: shown
        .map((edge) => line(edge, fade * (isAside(edge) ? 0.2 : 1), isAside(edge) ? mark / 2 : mark))
        .reverse(),
      dots: visible.map((node) => dot(node, fade * (picture.isFaint?.(node) ? 0.2 : 1), 0)).reverse(),
    };
    const title = {
      box,
      texts: set.title
        ? [{ text: set.title, x: box.left + box.width / 2, y: box.top + 10, size: 15, bold: true, centred: true }]
        : [],
    };
    if (hovered === null) {
      const named = visible.filter((node) => !picture.isFaint?.(node));
      const [maximum, lines] =
        named.length <= 150 || picture.centre !== undefined ? [200, 1] : [(box.width / 30) * view.zoom, 3];
      return [{ ...whole, texts: placeLabels(frame, named, maximum, lines) }, title];
    }
    const incidentEdges = shown.filter(touches(hovered));
    const near = [...new Set([hovered, ...listEnds(set, incidentEdges)])];
    const lines = incidentEdges.map((edge) => line(edge, 1, Math.max(mark, 7)));
    return [
      whole,
      {
        box,
        lines,
        dots: near.map((node) => dot(node, 1, 4)),
        texts: placeLabels(frame, near.filter(isInside), 60, 1),
      },
      title,
    ];
  });
}

// Earlier nodes have priority. A label goes above its node or below it, or nowhere; labels stay `lines` apart.
function placeLabels({ box, x, y, radius }, nodes, maximum, lines) {
  const size = picture.at.size <= 40 && box.width > 500 ? 14 : 12;
  const placedLabels = [];
  for (const node of nodes.slice(0, 3 * maximum * lines)) {
    if (placedLabels.length >= maximum) break;
    const text = getUniqueLabel(node).length > 30 ? `${getUniqueLabel(node).slice(0, 29)}…` : getUniqueLabel(node);
    const half = measureText(text, size) / 2 + 3;
    const middle = Math.min(Math.max(x(node), box.left + half), box.left + box.width - half);
    const outward = picture.centre !== undefined && picture.at.get(node)[1] < 0 ? -1 : 1;
    const offset = outward * (Math.max(radius(node), 3) + 0.65 * size);
    const isFree = (level) =>
      placedLabels.every(
        (other) => Math.abs(other.x - middle) > other.half + half || Math.abs(other.y - level) > lines * size,
      );
    const level = [y(node) - offset, y(node) + offset].find(isFree);
    if (level !== undefined)
      placedLabels.push({ text, x: middle, y: level, half, size, centred: true, bold: node === picture.centre });
  }
  return placedLabels;
}

const getLegendKey = (node) => view.colouring?.keys[view.colouring.shades[node]] ?? { colour: "#33415c" };

function listLegendKeys() {
  const signs = [
    { text: "positive", colour: settings.positive },
    { text: "negative", colour: settings.negative },
    ...(edgeSets.some((set) => set.signed) ? [{ text: "no sign", colour: settings.unsigned }] : []),
  ];
  if (!view.colouring) return signs;
  const used = new Set([...picture.at.keys()].map(getLegendKey));
  const title = view.colouring === modules ? [] : [{ text: `${formatName(view.colouring.name)}:` }];
  return [...signs, ...title, ...view.colouring.keys.filter((key) => used.has(key))];
}

function getCaption() {
  const isLimited = picture.panes.some((pane) => pane.edges.length > view.limit);
  return `${picture.caption} ${isLimited ? `Only the ${formatNumber(view.limit)} strongest edges are shown.` : ""}`.trim();
}

function savePicture(format) {
  const title = byId("data-name").textContent;
  const below = buildFooter(
    listLegendKeys(),
    [`${title}.`, getCaption(), byId("sizes").textContent].filter(Boolean).join(" "),
    canvas.clientWidth,
    canvas.clientHeight,
  );
  const parts = [[...buildLayers(null), ...below.markLayers], canvas.clientWidth, below.bottom];
  const href =
    format === "png"
      ? paintCanvas(createElement("canvas"), ...parts).toDataURL()
      : URL.createObjectURL(
          new Blob([new XMLSerializer().serializeToString(toSvg(...parts))], { type: "image/svg+xml" }),
        );
  createElement("a", { href, download: `${title}.${format}` }).click();
}

let drawPending = false;
function update(changes = {}) {
  Object.assign(view, changes);
  if (drawPending) return;
  drawPending = true;
  requestAnimationFrame(() => {
    drawPending = false;
    canvas.classList.toggle("zoomed", view.zoom > 1);
    paintCanvas(canvas, buildLayers(), canvas.clientWidth, canvas.clientHeight);
  });
}
