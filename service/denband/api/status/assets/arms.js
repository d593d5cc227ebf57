// Who wins, for whom and why.

import { card, footnote, html, muted, named, pair, svg } from "./dom.js";
import { ago, exactPercent, percent, plural, rewardFormat, roughCount, secondsSince } from "./format.js";
import { clockFor, plot, scale, timed, track } from "./plot.js";

const COLOURS = 8;
const LISTED = 8;
const BEST_LISTED = 2;
const FRESH_SECONDS = 10;

// An arm keeps its colour for as long as it is among those drawn, whatever its rank.
const colours = new Map();

function assignColours({ timeline }) {
  const area = new Map();
  for (const { shares } of timeline) for (const [id, share] of Object.entries(shares)) area.set(id, (area.get(id) ?? 0) + share);
  const drawn = [...area.keys()].sort((a, b) => area.get(b) - area.get(a)).slice(0, COLOURS).sort();
  for (const id of colours.keys()) if (!drawn.includes(id)) colours.delete(id);
  const free = Array.from({ length: COLOURS }, (_, colour) => colour).filter((colour) => ![...colours.values()].includes(colour));
  for (const id of drawn) if (!colours.has(id)) colours.set(id, free.shift());
}

const colourOf = (id) => (colours.has(id) ? `colour-${colours.get(id)}` : "colour-other");
const armName = (id) => html("span", { class: `name dot ${colourOf(id)}`, title: id }, named(id));

// `isShared` says that the existing ranker chooses some of the pages.
export function winnersCard(standings, isShared) {
  const head = { id: "winners", title: "Who wins" };
  if (!standings?.arms.length) return card(head, muted("This fills as rewards are learned."));
  assignColours(standings);
  const { arms, shown, notes, as_of: asOf } = standings;
  const age = secondsSince(asOf) > FRESH_SECONDS ? `, added up ${ago(asOf)}` : "";
  // An arm that is drawn is listed too, since the table is the chart's legend.
  const listed = arms.filter((arm, rank) => rank < LISTED || colours.has(arm.id));
  const [best] = listed.filter((arm) => arm.estimate).sort((a, b) => b.estimate.value - a.estimate.value);
  const title = [head.title, best && html("span", { class: "best" }, html("span", { class: "muted" }, "Best estimate"), armName(best.id))];
  const remarks = [...(isShared ? ["Shares include the pages that your existing ranker chose."] : []), ...notes];
  return card({ ...head, title, aside: html("span", { class: "muted small" }, `${plural(shown, "impression", roughCount)}${age}`) },
    html("div", { class: "winners" },
      html("div", {}, html("p", { class: "eyebrow" }, "Share of impressions over time"), shareChart(standings.timeline)),
      armTable(listed, rewardFormat(standings)),
    ),
    remarks.length > 0 && footnote(remarks.join(" ")),
  );
}

function shareChart(timeline) {
  const periods = timed(timeline);
  const [first, last] = [periods[0].start, periods.at(-1).end];
  const [x, clock] = [scale(first, last), clockFor(last - first)];
  const drawn = [...colours.keys()].sort((a, b) => colours.get(a) - colours.get(b));
  const column = ({ start, end, shown, shares }) => {
    const ofArms = new Map(Object.entries(shares));
    const bar = (colour, top, height) => svg("rect", { class: colour, x: x(start), width: x(end) - x(start), y: top, height });
    const leaders = [...ofArms].sort((a, b) => b[1] - a[1]).slice(0, LISTED).map(([id, share]) => `\n${id}: ${percent(share)}`);
    let top = 100;
    const bars = drawn.filter((id) => ofArms.has(id)).map((id) => bar(colourOf(id), (top -= 100 * ofArms.get(id)), 100 * ofArms.get(id)));
    return svg("g", { class: "column" },
      svg("title", {}, `${clock(start)}, ${plural(shown, "impression")}`, leaders),
      bar("colour-other", 0, Math.max(top, 0)),
      bars,
    );
  };
  const label = "Each arm's share of impressions over time";
  return plot({ label, first, last, levels: [0, 0.5, 1], format: exactPercent, shapes: periods.map(column) });
}

function armTable(arms, reward) {
  const estimates = arms.map((arm) => arm.estimate).filter(Boolean);
  const values = estimates.map((each) => each.value);
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  // An arm that is seldom shown has an interval that would flatten the rest.
  const reach = (most - least) / 2;
  const range = [
    Math.max(Math.min(0, ...estimates.map((each) => each.low)), least - reach),
    Math.min(Math.max(0, ...estimates.map((each) => each.high)), most + reach),
  ];
  const heading = (text, title, kind) => html("th", { scope: "col", title, class: kind }, text);
  return html("table", { class: "arms" },
    html("tr", {},
      heading("Item"),
      heading("Share now", "Its share of the latest impressions"),
      heading("Shown", "All its impressions", "optional"),
      heading("Earned", "Its mean reward over all its impressions"),
      html("th", { scope: "col", colspan: 2, title: "What it would earn today, if it were shown to all visitors" }, "Estimate now"),
    ),
    arms.map(({ id, share, shown, mean_reward: mean, estimate }) =>
      html("tr", {},
        html("th", { scope: "row" }, armName(id)),
        html("td", {}, html("b", {}, percent(share))),
        html("td", { class: "optional" }, roughCount(shown)),
        html("td", {}, reward(mean)),
        html("td", { class: `optional gauge ${colourOf(id)}` }, estimate && track(estimate, range)),
        html("td", {}, estimate
          ? [html("b", {}, reward(estimate.value)), html("small", { class: "muted" }, `${reward(estimate.low)} to ${reward(estimate.high)}`)]
          : "–"),
      ),
    ),
  );
}

export function tasteCards(standings) {
  if (!standings?.arms.length) return null;
  const { audiences, effects } = standings;
  const heaviest = Math.max(...effects.map((effect) => effect.weight));
  const reward = rewardFormat(standings);
  return pair(
    card({ id: "audiences", title: "For whom", aside: audiences.length > 0 && html("span", { class: "muted small" }, "The best items, with estimates") },
      audiences.length
        ? audiences.map((each) => audienceRows(each, reward))
        : muted("No feature of the context changes the best item so far."),
    ),
    card({ id: "effects", title: "Why", aside: effects.length > 0 && html("span", { class: "muted small" }, "As the model sees it") },
      effects.length
        ? html("ol", { class: "rows" }, effects.map(({ description, weight }) =>
            html("li", { class: "effect" }, html("span", {}, description), html("meter", { value: weight / heaviest, title: "How much it weighs" })),
          ))
        : muted("No feature weighs much so far. Items are told apart by what each has earned."),
    ),
  );
}

function audienceRows({ feature, values }, reward) {
  return html("div", { class: "audiences" },
    html("h3", { class: "eyebrow" }, "By ", named(feature)),
    html("ul", { class: "rows" }, values.map(({ value, share, best }) =>
      html("li", { class: "audience" },
        html("span", {}, html("b", {}, named(value)), html("small", { class: "muted" }, `${percent(share)} of pages`)),
        html("span", { class: "tags" }, best.slice(0, BEST_LISTED).map(({ id, estimate }) => html("span", { class: "tag" }, armName(id), reward(estimate)))),
      ),
    )),
  );
}
