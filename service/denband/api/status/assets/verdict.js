// The shadow report: its verdict in words, and its intervals drawn against zero.

import { amount, count, figure, html, percent, signed } from "./dom.js";

const HEADLINES = {
  better: ["The bandit does better", "good"],
  worse: ["The bandit does worse", "bad"],
  undecided: ["Too early to tell", "unsure"],
  unsupported: ["These logs cannot tell", "unsure"],
};

const prose = (text) =>
  html("p", { class: "muted" }, text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part)));

export function verdict(report, settings) {
  if (!report.decisions) {
    return prose(
      "No shadow verdict yet. Send your existing ranker's choice as `logged` with each request, " +
        "and this will say whether the bandit would do better.",
    );
  }
  const [headline, tone] = HEADLINES[report.verdict];
  const { recent } = report;
  const differs = recent.decisions > 0 && recent.decisions < report.decisions;
  const lifts = [
    ["Estimated in shadow", report.lift],
    ["Since yesterday", differs && recent.lift],
    ["Measured in rollout", report.rollout?.lift],
  ].filter(([, lift]) => lift);
  return [
    html("div", {},
      html("p", { class: "eyebrow" }, "Shadow verdict"),
      html("h2", { class: `title ${tone}` }, headline),
      prose(report.reason),
      html("dl", { class: "figures" },
        report.logged && figure("Existing ranker", amount(report.logged.value)),
        report.live && figure("Bandit, live", amount(report.live.value)),
        figure("Decisions", count(report.decisions)),
        figure("Rollout", percent(settings.rollout)),
      ),
    ),
    lifts.length > 0 && intervals(lifts),
  ];
}

function intervals(lifts) {
  const low = Math.min(0, ...lifts.map(([, lift]) => lift.low));
  const high = Math.max(0, ...lifts.map(([, lift]) => lift.high));
  const margin = (high - low || 1) * 0.12;
  const share = (value) => (100 * (value - low + margin)) / (high - low + 2 * margin);
  const at = (value) => ({ left: `${share(value)}%` });
  return html("div", { class: "intervals" },
    html("p", { class: "eyebrow" }, "Lift in mean reward, with its 95% interval"),
    lifts.map(([label, lift]) =>
      html("div", {},
        html("div", { class: "line small" },
          html("span", {}, label),
          html("span", { class: "muted" }, html("b", {}, signed(lift.value)), ` (${signed(lift.low)} to ${signed(lift.high)})`),
        ),
        html("div", { class: `track ${lift.low > 0 ? "good" : lift.high < 0 ? "bad" : "unsure"}` },
          html("i", { class: "zero", style: at(0) }),
          html("i", { class: "range", style: { ...at(lift.low), right: `${100 - share(lift.high)}%` } }),
          html("i", { class: "point", style: at(lift.value) }),
        ),
      ),
    ),
    html("div", { class: "scale small muted" }, html("span", { style: at(0) }, "no lift")),
  );
}
