// Reward over time, with change points marked and a band that shows which expert served.

import { amount, expertClass, html, plural, show, svg } from "./dom.js";

const HEIGHT = 250;
const NARROWEST = 200;
const MARGIN = { top: 16, right: 6, bottom: 56, left: 42 };
const BAND = { gap: 8, height: 22 };
// Periods are pooled to at least this width, or single clicks would drown the trend.
const POINT_PIXELS = 14;
const LABEL_PIXELS = 110;
const DAY_MS = 86400000;

export function drawChart(parent, group) {
  const periods = (group?.timeline ?? []).map((each) => ({ ...each, start: Date.parse(each.start), end: Date.parse(each.end) }));
  if (!periods.length) {
    const waiting = "No rewards learned yet. A decision is learned once it is answered, or its reward window ends.";
    show(parent, group && html("p", { class: "blank muted" }, waiting));
    return;
  }
  const width = Math.max(parent.clientWidth, NARROWEST);
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, HEIGHT - MARGIN.bottom];
  const first = Math.min(...periods.map((period) => period.start));
  const last = Math.max(first + 1, ...periods.map((period) => period.end));
  const x = scale(first, last, left, right);
  const points = pooled(periods, ((last - first) * POINT_PIXELS) / (right - left));
  const levels = ticks(points.map((point) => point.mean));
  const y = scale(levels[0], levels.at(-1), bottom, top);
  const line = points.map((point) => `${x((point.start + point.end) / 2)},${y(point.mean)}`);
  const outline = [`${left},${y(points[0].mean)}`, ...line, `${right},${y(points.at(-1).mean)}`].join(" ");
  const clock = clockFor(last - first);
  const labels = Math.max(1, Math.floor(Math.min((right - left) / LABEL_PIXELS, (last - first) / 1000)));

  show(parent,
    svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Mean reward over time" },
      levels.map((level) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(level), y2: y(level) }),
        svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, amount(level)),
      ]),
      svg("polygon", { class: "area", points: `${left},${y(0)} ${outline} ${right},${y(0)}` }),
      svg("polyline", { class: "reward", points: outline }),
      points.map((point) =>
        svg("rect", { class: "probe", x: x(point.start), width: x(point.end) - x(point.start), y: top, height: bottom - top },
          svg("title", {}, `${clock(point.start)}: mean ${amount(point.mean)} over ${plural(point.rewards, "reward")}`),
        ),
      ),
      reigns(periods, last).map((reign) => band(reign, x, bottom + BAND.gap)),
      group.change_points.map((change) => marker(change, x(Math.min(momentOf(change, periods), last)), top, bottom, clock)),
      Array.from({ length: labels + 1 }, (_, index) => {
        const time = first + ((last - first) * index) / labels;
        const anchor = index === 0 ? "start" : index === labels ? "end" : "middle";
        return svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": anchor }, clock(time));
      }),
    ),
    html("p", { class: "legend small muted" },
      html("span", { class: "of-reward" }, "Mean reward"),
      html("span", { class: "of-new" }, "Change, new expert"),
      html("span", { class: "of-reused" }, "Change, old expert reused"),
    ),
  );
}

const scale = (from, to, start, end) => (value) => +(start + ((value - from) / (to - from)) * (end - start)).toFixed(1);

// The axis is the time of decisions, and a change may be announced a whole reward window after its decision.
function momentOf(change, periods) {
  let learned = 0;
  return periods.find((period) => (learned += period.rewards) >= change.detected_at)?.start ?? Infinity;
}

function pooled(periods, shortest) {
  const points = [];
  for (const { start, end, rewards, mean_reward: mean } of periods) {
    const open = points.at(-1);
    if (open && end - open.start < 1.5 * shortest) {
      open.mean = (open.mean * open.rewards + mean * rewards) / (open.rewards + rewards);
      open.rewards += rewards;
      open.end = Math.max(open.end, end);
    } else points.push({ start, end, rewards, mean });
  }
  return points;
}

// Round levels that cover the values and zero.
function ticks(values) {
  const low = Math.min(0, ...values);
  const high = Math.max(0, ...values) || (low ? 0 : 1);
  const rough = (high - low) / 4;
  const step = [1, 2, 2.5, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const lowest = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - lowest + 1 }, (_, index) => (lowest + index) * step);
}

function reigns(periods, last) {
  const starts = periods.filter((period, index) => period.expert !== periods[index - 1]?.expert);
  return starts.map(({ expert, start }, index) => ({ expert, start, end: starts[index + 1]?.start ?? last }));
}

function band({ expert, start, end }, x, y) {
  const width = Math.max(x(end) - x(start) - 1.5, 1);
  const label = width > 64 ? `Expert ${expert}` : width > 18 && String(expert);
  return svg("g", { class: `reign ${expertClass(expert)}` },
    svg("title", {}, `Expert ${expert} served`),
    svg("rect", { x: x(start), y, width, height: BAND.height, rx: 5 }),
    svg("text", { x: x(start) + width / 2, y: y + 15, "text-anchor": "middle" }, label),
  );
}

function marker(change, x, top, bottom, clock) {
  return svg("g", { class: `change ${change.reused ? "reused" : "new"}` },
    svg("title", {}, `Announced ${clock(Date.parse(change.time))}: expert ${change.expert} is ${change.reused ? "back" : "new"}`),
    svg("line", { x1: x, x2: x, y1: top - 4, y2: bottom + BAND.gap }),
    svg("circle", { cx: x, cy: top - 8, r: 4.5 }),
  );
}

function clockFor(span) {
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const detail = span > DAY_MS ? { month: "short", day: "numeric" } : span < DAY_MS / 48 ? { second: "2-digit" } : {};
  return new Intl.DateTimeFormat(undefined, { ...time, ...detail }).format;
}
