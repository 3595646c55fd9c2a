// Tables that sort and show a page at a time, so that their length does not matter.
// A column has a `name`, and gives each row's `text`; it may give a richer `cell`, and `codes` that sort numbers.

const collator = new Intl.Collator("en", { numeric: true });

// A number per row that sorts the column, or 0 where the row is empty.
function getSortKey(column) {
  if (column.numeric) return (row) => column.codes[row];
  if (!column.ranks) {
    column.ranks = new Uint32Array(column.texts.length);
    const order = range(column.texts.length).sort((a, b) => collator.compare(column.texts[a], column.texts[b]));
    order.forEach((code, index) => (column.ranks[code] = code && index + 1));
  }
  return (row) => column.ranks[column.codes[row]];
}

class Table {
  constructor(container, { noun, definitions, pageRows = 20 }) {
    Object.assign(this, { noun, pageRows, sorted: null, direction: 0, page: 0 });
    this.definitions = new Map(
      [...byId(definitions).querySelectorAll("[data-column]")].map((entry) => [
        entry.dataset.column,
        entry.lastChild.textContent,
      ]),
    );
    [this.head, this.body, this.status] = [
      createElement("tr"),
      createElement("tbody"),
      createElement("output", { className: "note" }),
    ];
    const createPageButton = (text, step) =>
      createElement("button", { type: "button", onclick: () => this.showPage(this.page + step) }, text);
    [this.previous, this.next] = [createPageButton("Previous", -1), createPageButton("Next", 1)];
    this.table = createElement("table", {}, createElement("thead", {}, this.head), this.body);
    // A second column of names sticks beside the first, whose width changes with the rows and the window.
    this.resizeObserver = new ResizeObserver(() =>
      this.table.style.setProperty("--first", `${this.head.firstChild.offsetWidth}px`),
    );
    container.append(
      createElement("div", { className: "scroll" }, this.table),
      createElement("div", { className: "pager" }, this.status, this.previous, this.next),
    );
  }

  setColumns(columns) {
    Object.assign(this, { columns, sorted: null, direction: 0 });
    this.head.replaceChildren(
      ...columns.map((column) => {
        const heading = createElement("th", {
          scope: "col",
          className: getCellClass(column),
          title: column.meaning ?? this.definitions.get(column.name) ?? "",
        });
        if (column.codes)
          heading.append(
            createElement("button", { type: "button", onclick: () => this.sortBy(column) }, formatName(column.name)),
          );
        return heading;
      }),
    );
    this.resizeObserver.disconnect();
    this.resizeObserver.observe(this.head.firstChild);
  }

  // `rows` come in the order to show until a heading is selected.
  setRows(rows, total = rows.length) {
    Object.assign(this, { unsortedRows: rows, rows, total });
    if (this.sorted) {
      const key = getSortKey(this.sorted);
      this.rows = [...rows].sort((a, b) => !key(a) - !key(b) || this.direction * (key(a) - key(b)));
    }
    this.showPage(0);
  }

  // The first choice of a heading sorts the usual way, the second the other way, and the third undoes it.
  sortBy(column) {
    const defaultDirection =
      (column.numeric && !/^([pq]_value|module)$/.test(column.name)) || column.name === "sign_flips" ? -1 : 1;
    this.direction =
      column !== this.sorted ? defaultDirection : this.direction === defaultDirection ? -defaultDirection : 0;
    this.sorted = this.direction ? column : null;
    this.columns.forEach((each, index) => {
      this.head.children[index].ariaSort =
        each !== this.sorted ? null : this.direction > 0 ? "ascending" : "descending";
    });
    this.setRows(this.unsortedRows, this.total);
  }

  showPage(page) {
    const first = page * this.pageRows;
    const shown = this.rows.slice(first, first + this.pageRows);
    this.page = page;
    this.body.replaceChildren(
      ...shown.map((row) => createElement("tr", {}, ...this.columns.map((column) => createCell(column, row)))),
    );
    const span =
      this.rows.length > this.pageRows ? `${formatNumber(first + 1)} to ${formatNumber(first + shown.length)} of ` : "";
    this.status.value =
      span +
      formatCount(this.rows.length, this.noun) +
      (this.rows.length < this.total ? `, filtered from ${formatNumber(this.total)}` : "");
    [this.previous.disabled, this.next.disabled] = [!page, first + shown.length >= this.rows.length];
    this.previous.hidden = this.next.hidden = !span;
  }
}

const getCellClass = (column) => (column.isName ? "name" : column.numeric ? "number" : "");

function createCell(column, row) {
  const text = column.text?.(row) ?? "";
  const created = createElement("td", { className: getCellClass(column) }, ...(column.cell?.(row) ?? [text]));
  if (text.length > 30) created.title = text;
  if (edgeColumns.includes(column) && /^(weight|difference$)/.test(column.name) && Number(text))
    created.style.color = getSignColour(edges.sign(row) === NO_SIGN ? NO_SIGN : Math.sign(Number(text)));
  return created;
}

// A column of the nodes, for rows that each have the node `ends[row]`.
function gatherColumn(column, ends, name) {
  return {
    ...column,
    name,
    codes: Uint32Array.from(ends, (node) => column.codes[node]),
    text: (row) => column.text(ends[row]),
  };
}

const createNodeLink = (node, ...children) => createElement("a", { href: `#node=${node}` }, ...children);

function createLinkColumn(ends, name) {
  const detail = (node) => (getOtherName(node) ? [createElement("small", {}, getOtherName(node))] : []);
  return {
    ...gatherColumn(labels ?? names, ends, name),
    isName: true,
    cell: (row) => [createNodeLink(ends[row], getLabel(ends[row])), ...detail(ends[row])],
  };
}

// Each edge's weight on one scale: a bar from zero or, where there is an interval, a dot on it.
function createBarColumn() {
  const [lower, upper] = ["lower", "upper"].map((name) => edgeColumns.find((column) => column.name === name));
  const bounds = lower && upper ? [lower.texts[1], upper.texts.at(-1)].map(Number).filter(Number.isFinite) : [];
  const [low, high] = [Math.min, Math.max].map((pick) =>
    pick(
      edges.weight.reduce((a, b) => pick(a, b), 0),
      ...bounds,
    ),
  );
  const at = (value) => 5 + (110 * (value - low)) / (high - low || 1);
  const bar = (row) => {
    const [weight, colour] = [edges.weight[row], edges.weight[row] ? getSignColour(edges.sign(row)) : "#98a2b3"];
    const [from, to] = bounds.length ? [Number(lower.text(row)), Number(upper.text(row))] : [0, weight];
    const lines = [{ x1: at(0), y1: 0, x2: at(0), y2: 16, width: 1, colour: "#98a2b3" }];
    lines.push({ x1: at(from), y1: 8, x2: at(to), y2: 8, width: bounds.length ? 2 : 8, colour });
    return toSvg([{ lines, dots: bounds.length ? [{ x: at(weight), y: 8, radius: 4, colour }] : [] }], 120, 16);
  };
  return { name: "", cell: (row) => [bar(row)] };
}
