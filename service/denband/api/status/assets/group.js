// What is said about one group.

import { ago, amount, count, expertClass, expertName, figure, html, percent, plural, signed } from "./dom.js";

const CHANGES_LISTED = 20;
const FEATURES_LISTED = 3;
const STATES = { serving: "serving", admissible: "in the running", retired: "on the shelf" };

const meanReward = (group) => (group.mean_reward === null ? "–" : amount(group.mean_reward));

export function groupLink(group, href, current) {
  const last = group.change_points.at(-1);
  const news = group.damage ? "stopped learning" : last ? `changed ${ago(last.time)}` : "no change";
  const decisions = plural(group.decisions, "decision", amount);
  return html("li", {},
    html("a", { href, "aria-current": current },
      html("bdi", { class: "name" }, group.group),
      html("span", { class: "number", title: "Mean reward" }, meanReward(group)),
      html("span", { class: `small ${group.damage ? "bad" : "muted"}` }, `${decisions} · ${news}`),
    ),
  );
}

export function groupHead(group) {
  return [
    html("div", { class: "heading" },
      html("h2", { class: "title" }, html("bdi", {}, group.group)),
      html("span", { class: "tag" }, group.policy),
      html("dl", { class: "figures" },
        figure("Decisions", count(group.decisions)),
        figure("Learned", count(group.learned)),
        figure("Waiting", count(group.waiting)),
        figure("Mean reward", meanReward(group)),
      ),
    ),
    group.damage && html("p", { class: "notice" }, `This group has stopped learning: ${group.damage}`),
  ];
}

export function changeList({ change_points: changes }) {
  const unlisted = changes.length - CHANGES_LISTED;
  return [
    html("h2", {}, "What changed ", html("span", { class: "muted" }, count(changes.length))),
    changes.length
      ? html("ol", { class: "rows scrolls", tabindex: 0 }, changes.slice(-CHANGES_LISTED).reverse().map(changeRow))
      : html("p", { class: "muted" }, "No change of taste so far. Each one will appear here, with the features that moved."),
    unlisted > 0 && html("p", { class: "muted small" }, `And ${plural(unlisted, "earlier change")}.`),
  ];
}

function changeRow(change) {
  const features = change.features.slice(0, FEATURES_LISTED);
  return html("li", {},
    html("div", { class: "line" },
      html("span", {}, expertName(change.expert), change.reused ? " is back" : " is new"),
      html("time", { class: "muted small", datetime: change.time, title: new Date(change.time).toLocaleString() },
        `${ago(change.time)} · noticed after ${plural(change.detected_at - change.began_at, "reward")}`,
      ),
    ),
    html("div", { class: "shifts" }, features.map(({ feature, shift }) =>
      html("span", { class: "tag" },
        html("bdi", {}, feature.replace(/^features\./, "")), " ",
        html("b", { class: shift > 0 ? "good" : "bad" }, signed(shift)),
      ),
    )),
  );
}

export function expertList({ experts }) {
  const order = Object.keys(STATES);
  const sorted = experts.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state) || a.id - b.id);
  return [
    html("h2", {}, "Experts ", html("span", { class: "muted" }, count(experts.length))),
    html("ul", { class: "rows scrolls", tabindex: 0 }, sorted.map(expertRow)),
    html("p", { class: "muted small" }, "Each expert has learned one taste. The bar is its weight in current choices."),
  ];
}

function expertRow(expert) {
  return html("li", {},
    html("div", { class: "line" },
      expertName(expert.id),
      html("span", { class: "muted small" }, `${STATES[expert.state]} · ${plural(expert.learned, "reward")}`),
    ),
    html("meter", { class: expertClass(expert.id), value: expert.weight, title: `Weight ${percent(expert.weight)}` }),
  );
}
