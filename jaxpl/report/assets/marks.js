// Paints layers of marks, on a canvas or as SVG, so that a saved picture is the one on the screen.
// A layer has `lines`, `dots` and `texts`, and may be clipped to a `box`.

const FONT = getComputedStyle(document.body).fontFamily;
const TEXT_COLOUR = "#1d2738";
const CORNERS = {
  square: [
    [-0.9, -0.9],
    [0.9, -0.9],
    [0.9, 0.9],
    [-0.9, 0.9],
  ],
  triangle: [
    [0, -1.35],
    [1.25, 0.85],
    [-1.25, 0.85],
  ],
  diamond: [
    [0, -1.3],
    [1.3, 0],
    [0, 1.3],
    [-1.3, 0],
  ],
  wedge: [
    [0, 1.35],
    [1.25, -0.85],
    [-1.25, -0.85],
  ],
};
const getCorners = ({ x, y, radius, shape }) =>
  CORNERS[shape]?.map(([right, down]) => [x + right * radius, y + down * radius]);
const measuringContext = createElement("canvas").getContext("2d");

function measureText(text, size) {
  measuringContext.font = `${size}px ${FONT}`;
  return measuringContext.measureText(text).width;
}

function paintCanvas(surface, markLayers, width, height) {
  const density = Math.max(devicePixelRatio, 2); // saved pictures should stay sharp on a slide
  [surface.width, surface.height] = [width * density, height * density];
  const context = Object.assign(surface.getContext("2d"), {
    fillStyle: "#fff",
    textBaseline: "middle",
    lineJoin: "round",
  });
  context.scale(density, density);
  context.fillRect(0, 0, width, height);
  for (const { box, lines = [], dots = [], texts = [] } of markLayers) {
    context.save();
    if (box) {
      context.beginPath();
      context.rect(box.left, box.top, box.width, box.height);
      context.clip();
    }
    for (const line of lines) {
      Object.assign(context, { globalAlpha: line.opacity ?? 1, lineWidth: line.width, strokeStyle: line.colour });
      context.beginPath();
      context.moveTo(line.x1, line.y1);
      context.lineTo(line.x2, line.y2);
      context.stroke();
    }
    context.strokeStyle = "#fff";
    for (const dot of dots) {
      Object.assign(context, { globalAlpha: dot.opacity ?? 1, lineWidth: dot.radius / 6, fillStyle: dot.colour });
      context.beginPath();
      if (dot.shape in CORNERS) for (const corner of getCorners(dot)) context.lineTo(...corner);
      else context.arc(dot.x, dot.y, dot.radius, 0, 2 * Math.PI);
      context.closePath();
      context.fill();
      if (dot.radius > 3) context.stroke();
    }
    Object.assign(context, { globalAlpha: 1, lineWidth: 3, fillStyle: TEXT_COLOUR });
    for (const { text, x, y, size, bold, centred } of texts) {
      Object.assign(context, {
        font: `${bold ? "bold " : ""}${size}px ${FONT}`,
        textAlign: centred ? "center" : "left",
      });
      context.strokeText(text, x, y);
      context.fillText(text, x, y);
    }
    context.restore();
  }
  return surface;
}

function createSvgElement(name, attributes, children = []) {
  const created = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) created.setAttribute(key, typeof value === "number" ? Number(value.toFixed(2)) : value);
  }
  for (const child of children) created.append(child);
  return created;
}

function toSvg(markLayers, width, height) {
  const line = ({ x1, y1, x2, y2, width, colour, opacity }) =>
    createSvgElement("line", { x1, y1, x2, y2, stroke: colour, "stroke-width": width, opacity });
  const dot = (mark) => {
    const style = {
      fill: mark.colour,
      opacity: mark.opacity,
      stroke: "#fff",
      "stroke-width": mark.radius > 3 ? mark.radius / 6 : 0,
    };
    if (mark.shape in CORNERS)
      return createSvgElement("polygon", {
        points: getCorners(mark)
          .flat()
          .map((value) => value.toFixed(2))
          .join(" "),
        ...style,
      });
    return createSvgElement("circle", { cx: mark.x, cy: mark.y, r: mark.radius, ...style });
  };
  const text = ({ text, x, y, size, bold, centred }) => {
    const style = {
      "font-size": size,
      "font-weight": bold ? "bold" : undefined,
      "text-anchor": centred ? "middle" : undefined,
    };
    const halo = {
      fill: TEXT_COLOUR,
      stroke: "#fff",
      "stroke-width": 3,
      "stroke-linejoin": "round",
      "paint-order": "stroke",
    };
    return createSvgElement("text", { x, y: y + 0.33 * size, ...style, ...halo }, [text.replace(/\p{Cc}/gu, " ")]); // XML has no control characters
  };
  const parts = markLayers.map(({ box, lines = [], dots = [], texts = [] }) => {
    const marks = [...lines.map(line), ...dots.map(dot), ...texts.map(text)];
    if (!box) return createSvgElement("g", {}, marks);
    const viewBox = [box.left, box.top, box.width, box.height].join(" ");
    return createSvgElement("svg", { x: box.left, y: box.top, width: box.width, height: box.height, viewBox }, marks);
  });
  return createSvgElement("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": FONT }, parts);
}

// A legend's key: a line for a sign, or a dot for a colour of nodes.
function buildLegendMarks({ colour, shape }, x, y) {
  if (!shape) return { lines: [{ x1: x, y1: y, x2: x + 18, y2: y, width: 4, colour }] };
  return { dots: [{ x: x + 9, y, radius: 6, colour, shape }] };
}

// The legend and the caption below a saved picture, and where they end.
function buildFooter(keys, caption, width, top) {
  const [size, margin, markLayers] = [13, 16, []];
  let [x, y] = [margin, top + size];
  const appendText = (text, indent, gap) => {
    if (x > margin && x + indent + measureText(text, size) > width - margin) [x, y] = [margin, y + 1.5 * size];
    markLayers.push({ texts: [{ text, x: x + indent, y, size }] });
    const start = x;
    x += indent + measureText(text, size) + gap;
    return start;
  };
  for (const key of keys)
    markLayers.push(
      key.colour ? buildLegendMarks(key, appendText(key.text, 24, 16), y) : (appendText(key.text, 0, 10), {}),
    );
  const rows = [""];
  for (const word of caption.split(" ")) {
    if (rows.at(-1) && measureText(`${rows.at(-1)} ${word}`, size) > width - 2 * margin) rows.push("");
    rows.push(`${rows.pop()} ${word}`.trim());
  }
  markLayers.push({ texts: rows.map((text, row) => ({ text, x: margin, y: y + 1.5 * size * (row + 1.3), size })) });
  return { markLayers, bottom: Math.ceil(y + 1.5 * size * (rows.length + 1.3)) };
}
