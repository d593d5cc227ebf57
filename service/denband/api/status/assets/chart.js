// A group's reward over time, with its changes marked and a band that shows which expert served.

import { html, muted, svg } from "./dom.js";
import { amount, exactPercent, plural, rate } from "./format.js";
import { clockFor, plot, scale, timed } from "./plot.js";

// Periods are merged into points of about this many clicks, or chance would drown the trend.
const CLICKS_A_POINT = 30;
const [FEWEST_POINTS, MOST_POINTS] = [10, 50];
const COLOURS = 6;

export const expertClass = (id) => `colour-${id % COLOURS}`;

export function rewardChart(group, reward) {
  const periods = timed(group.timeline ?? []).sort((a, b) => a.start - b.start);
  if (!periods.length) return muted("No rewards learned yet. A decision is learned once it is answered, or its reward window ends.");
  const first = periods[0].start;
  const last = Math.max(first + 1, ...periods.map((period) => period.end));
  const clicks = group.learned * Math.min(Math.abs(group.mean_reward), 1);
  const points = merged(periods, (last - first) / Math.min(Math.max(clicks / CLICKS_A_POINT, FEWEST_POINTS), MOST_POINTS));
  const levels = ticks(points.map((point) => point.mean));
  const [x, y, clock] = [scale(first, last), scale(levels.at(-1), levels[0]), clockFor(last - first)];
  const line = points.map((point) => `${x((point.start + point.end) / 2)},${y(point.mean)}`);
  const outline = [`0,${y(points[0].mean)}`, ...line, `100,${y(points.at(-1).mean)}`].join(" ");
  const marker = (kind) => ({ began, description }) =>
    html("i", { class: `marker ${kind}`, title: `${clock(Date.parse(began))}: ${description}`, style: { left: `${Math.max(x(Date.parse(began)), 0)}%` } });
  const kinds = [
    ["new", "A new taste", group.change_points.filter((change) => !change.reused)],
    ["reused", "An old taste is back", group.change_points.filter((change) => change.reused)],
    ["shift", "All rewards moved", group.level_shifts],
  ].filter(([, , changes]) => changes.length);

  return [
    plot({
      label: "Mean reward over time", first, last, levels,
      format: reward === rate ? exactPercent : amount,
      shapes: [
        svg("polygon", { class: "area", points: `0,${y(0)} ${outline} 100,${y(0)}` }),
        svg("polyline", { class: "reward", points: outline }),
        points.map((point) =>
          svg("rect", { class: "probe", x: x(point.start), width: x(point.end) - x(point.start), height: 100 },
            svg("title", {}, `${clock(point.start)}: mean ${reward(point.mean)} over ${plural(point.rewards, "reward")}`),
          ),
        ),
      ],
      overlay: kinds.map(([kind, , changes]) => changes.map(marker(kind))),
      below: group.detects_changes && html("div", { class: "tenures" }, tenures(periods, last).map((tenure) => band(tenure, x))),
    }),
    html("p", { class: "legend small muted" },
      html("span", { class: "of-reward" }, "Mean reward"),
      kinds.map(([kind, label]) => html("span", { class: kind }, label)),
    ),
  ];
}

function merged(periods, shortest) {
  const points = [];
  for (const { start, end, rewards, mean_reward: mean } of periods) {
    const open = points.at(-1);
    // The last few rewards get no point of their own, which would jump about.
    if (open && (end - open.start < 1.5 * shortest || periods.at(-1).end - start < shortest / 2)) {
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

function tenures(periods, last) {
  const starts = periods.filter((period, index) => period.expert !== periods[index - 1]?.expert);
  return starts.map(({ expert, start }, index) => ({ expert, start, end: starts[index + 1]?.start ?? last }));
}

const band = ({ expert, start, end }, x) =>
  html("div", { class: `tenure ${expertClass(expert)}`, title: `Expert ${expert} served`, style: { left: `${x(start)}%`, width: `${x(end) - x(start)}%` } },
    html("span", {}, html("span", {}, "Expert "), String(expert)),
  );
