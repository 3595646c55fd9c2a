"use strict";
// The result's tables. Users' text reaches the page only through textContent.

const byId = (id) => document.getElementById(id);
const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
const range = (length) => Array.from({ length }, (_, index) => index);
const formatName = (name) => name.replaceAll("_", " ");

function createElement(name, properties = {}, ...children) {
  const created = Object.assign(document.createElement(name), properties);
  created.append(...children);
  return created;
}

function decodeArray({ type, bytes }) {
  const text = atob(bytes);
  const raw = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) raw[index] = text.charCodeAt(index);
  return new { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, f4: Float32Array }[type](raw.buffer);
}

// A row's code is its index in `texts`. The first text is empty, and numbers come rounded and in order.
function readColumn(packed) {
  const codes = decodeArray(packed.codes);
  return {
    ...packed,
    codes,
    shades: packed.shades && decodeArray(packed.shades),
    keys: packed.keys?.map(([text, colour, shape]) => ({ text, colour, shape })),
    text: (row) => packed.texts[codes[row]],
  };
}

const NO_SIGN = 2; // beside 1 and -1, for a pair with a categorical end

function readEdgeSet(packed) {
  const [source, target, weight] = [packed.source, packed.target, packed.weight].map(decodeArray);
  const strongest = range(weight.length).filter((edge) => weight[edge]);
  strongest.sort((a, b) => Math.abs(weight[b]) - Math.abs(weight[a]));
  const signed = packed.signed && decodeArray(packed.signed);
  const sign = (edge) => (signed?.[edge] === 0 ? NO_SIGN : Math.sign(weight[edge]));
  return { ...packed, source, target, weight, strongest, sign };
}

const data = JSON.parse(byId("data").textContent);
const { settings } = data;
const [edgeColumns, nodeColumns] = [data.edgeColumns.map(readColumn), data.nodeColumns.map(readColumn)];
const getNodeColumn = (name) => nodeColumns.find((column) => column.name === name);
const [names, labels, layers, modules, statuses] = ["name", "label", "layer", "module", "status"].map(getNodeColumn);
const allNodes = range(names.codes.length);
const edgeSets = data.edgeSets.map(readEdgeSet);
const edges = edgeSets[0]; // it has the rows of the edge table
const points = decodeArray(data.pictures.points);
const isNode = (node) => !Number.isNaN(points[2 * node]);

const degree = new Uint32Array(allNodes.length);
const nameCounts = new Uint32Array(names.texts.length);
for (const code of names.codes) nameCounts[code]++;
for (const { source, target, strongest } of edgeSets) {
  for (const edge of strongest) for (const node of [source[edge], target[edge]]) degree[node]++;
}
const compareByDegree = (a, b) => degree[b] - degree[a];
const getSignColour = (sign) =>
  sign === NO_SIGN ? settings.unsigned : sign < 0 ? settings.negative : settings.positive;

const getLabel = (node) => (labels ?? names).text(node);
const getOtherName = (node) => (getLabel(node) === names.text(node) ? "" : names.text(node));
const getUniqueLabel = (node) =>
  (nameCounts[names.codes[node]] > 1 && !getOtherName(node) ? `${layers.text(node)}:` : "") + getLabel(node);

function describeNode(node) {
  if (!isNode(node))
    return [getOtherName(node), layers?.text(node), `set aside: ${statuses.text(node)}`].filter(Boolean).join(", ");
  const degreeText = getNodeColumn("degree")?.text(node);
  const group = modules.text(node) && modules.text(node) !== "0" && `module ${modules.text(node)}`;
  return [getOtherName(node), layers?.text(node), group, degreeText && formatCount(Number(degreeText), "edge")]
    .filter(Boolean)
    .join(", ");
}

// Searching ignores case, accents, spaces and punctuation.
const normaliseText = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "");
const searched = settings.searched.map(getNodeColumn).filter(Boolean);

// Marks the nodes whose name or annotations hold the query: 1 for a part of a text, 2 for a whole one.
function matchNodes(query) {
  const normalisedQuery = normaliseText(query);
  const found = new Uint8Array(allNodes.length);
  for (const column of searched) {
    column.normalisedTexts ??= column.texts.map(normaliseText);
    const [texts, pattern] = normalisedQuery ? [column.normalisedTexts, normalisedQuery] : [column.texts, query];
    const hits = texts.map((text) => (text === pattern ? 2 : Number(!column.numeric && text.includes(pattern))));
    for (const node of allNodes) found[node] = Math.max(found[node], hits[column.codes[node]]);
  }
  return found;
}
