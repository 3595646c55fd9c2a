// Moving and zooming the picture by mouse, touch and keyboard. A plain scroll always moves the page.

const tip = byId("tip");
const findFrame = (x, y) => computeFrames().findLast(({ box }) => x >= box.left && y >= box.top) ?? computeFrames()[0];

function findNode({ offsetX, offsetY, pointerType }) {
  const frame = findFrame(offsetX, offsetY);
  let [nearest, minimum] = [null, frame.mark * 1.2 + (pointerType === "touch" ? 14 : 5)];
  for (const node of picture.at.keys()) {
    const distance = Math.hypot(frame.x(node) - offsetX, frame.y(node) - offsetY);
    if (distance < minimum) [nearest, minimum] = [node, distance];
  }
  return nearest;
}

function setHover(node, event) {
  if (node !== view.hovered) update({ hovered: node });
  tip.hidden = node === null;
  canvas.style.cursor = node === null ? "" : "pointer";
  if (node === null) return;
  tip.textContent = `${getLabel(node)}\n${describeNode(node)}`;
  tip.style.left = `${Math.max(Math.min(event.offsetX + 14, canvas.clientWidth - 200), 0)}px`;
  tip.style.top = `${event.offsetY + 14}px`;
}

function moveBy(right, down) {
  const [frame] = computeFrames();
  update({ x: view.x - right / frame.across, y: view.y + down / frame.down });
}

// The point (x, y) of the canvas stays where it is; by default, the middle does.
function zoomBy(factor, x, y) {
  const zoom = Math.min(Math.max(view.zoom * factor, 0.5), 200);
  if (x !== undefined) {
    const [{ box }, share] = [findFrame(x, y), view.zoom / zoom - 1];
    moveBy((x - box.left - box.width / 2) * share, (y - box.top - box.height / 2) * share);
  }
  update({ zoom });
}

const pointers = new Map(); // where each finger or button last was
let dragDistance = 0;
canvas.onpointerdown = (event) => {
  if (event.button) return;
  dragDistance = pointers.size ? Infinity : 0;
  pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (!pointers.has(event.pointerId)) return event.pointerType === "touch" || setHover(findNode(event), event);
  const [[x, y], { offsetX, offsetY }] = [pointers.get(event.pointerId), event];
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  pointers.set(event.pointerId, [offsetX, offsetY]);
  dragDistance += Math.hypot(offsetX - x, offsetY - y);
  setHover(null);
  if (other) {
    zoomBy(
      Math.hypot(offsetX - other[0], offsetY - other[1]) / (Math.hypot(x - other[0], y - other[1]) || 1),
      ...other,
    );
  } else if (event.pointerType !== "touch" || view.zoom > 1) {
    moveBy(offsetX - x, offsetY - y); // until the picture is zoomed, one finger scrolls the page
  }
};
canvas.onpointerup = (event) => {
  const node = pointers.delete(event.pointerId) && dragDistance < 8 ? findNode(event) : null;
  if (node !== null) location.hash = `node=${node}`;
};
canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
canvas.onpointerleave = () => setHover(null);
canvas.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // a pinch on a trackpad comes with ctrlKey
  event.preventDefault();
  zoomBy(
    Math.exp(-Math.max(-50, Math.min(event.deltaY * (event.deltaMode ? 30 : 1), 50)) / 150),
    event.offsetX,
    event.offsetY,
  );
};

const KEYS = {
  ArrowLeft: () => moveBy(60, 0),
  ArrowRight: () => moveBy(-60, 0),
  ArrowUp: () => moveBy(0, 60),
  ArrowDown: () => moveBy(0, -60),
  "+": () => zoomBy(1.6),
  "=": () => zoomBy(1.6),
  "-": () => zoomBy(1 / 1.6),
};
canvas.onkeydown = (event) => {
  if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
