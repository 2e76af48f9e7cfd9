// A line chart of the last minute, one point a second.
// @ts-check

const POINTS = 60;
const [WIDTH, HEIGHT, LEFT, MARGIN] = [380, 130, 42, 8];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.textContent = text;
  return element;
}

export class Chart {
  /** @type {Record<string, number>[]} */
  #points = [];

  /**
   * @param {HTMLElement} figure
   * @param {number} top The least value at the top of the axis.
   */
  constructor(figure, top) {
    this.figure = figure;
    this.top = top;
  }

  /** @param {Record<string, number>} point A value for each line. NaN leaves a gap. */
  add(point) {
    this.#points = [...this.#points, point].slice(-POINTS);
    const highest = Math.max(this.top, ...this.#points.flatMap(Object.values).filter(Number.isFinite));
    const step = 10 ** Math.floor(Math.log10(highest));
    const top = Math.ceil(highest / step) * step;
    const y = (/** @type {number} */ value) => HEIGHT - MARGIN - (value / top) * (HEIGHT - 2 * MARGIN);
    const x = (/** @type {number} */ index) => WIDTH - 2 - ((this.#points.length - 1 - index) * (WIDTH - LEFT)) / POINTS;

    const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The last minute" });
    for (const level of [0, top / 2, top]) {
      svg.append(shape("line", { x1: LEFT, x2: WIDTH, y1: y(level), y2: y(level) }));
      svg.append(shape("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, compact.format(level)));
    }
    const legend = document.createElement("figcaption");
    Object.entries(point).forEach(([name, latest], line) => {
      const values = this.#points.map((earlier) => earlier[name]);
      const steps = values.map((value, index) => {
        const place = `${x(index)} ${y(value)}`;
        return !Number.isFinite(value) ? "" : Number.isFinite(values[index - 1]) ? `L${place}` : `M${place}h0`;
      });
      svg.append(shape("path", { class: `line-${line}`, d: steps.join("") }));
      const label = legend.appendChild(document.createElement("span"));
      label.className = `line-${line}`;
      label.textContent = `${name} ${Number.isFinite(latest) ? compact.format(latest) : "–"}`;
    });
    this.figure.replaceChildren(svg, legend);
  }
}
