"""What a set of results says, in a few sentences."""

from typing import Any, NamedTuple

import pandas as pd

from netsim.experiment.results.results import Results
from netsim.experiment.spec.sweep import DEFAULT_CASE
from netsim.report.wording import DOES_NOT_FIT, printable, quantity, setting_in_words, shortened, title
from netsim.support.metrics import describe

_CLOSE = 0.05
_MOST_COMPARISONS = 6
_LONGEST_NAME = 60


class Comparison(NamedTuple):
    """A ranking of networks under one workload.

    `entries` has a row for each network, best first, with its `name`, its `score`, and whether it `fits` GPU memory.
    Networks that do not fit come last.
    """

    heading: str
    metric: str
    entries: pd.DataFrame

    @property
    def best_value(self) -> Any:
        """The cheapest entry that is nearly as good as the best."""
        close = self.entries[(self.entries["score"] / self.entries["score"].iloc[0] - 1).abs().fillna(0) <= _CLOSE]
        close = close[close["fits"] == self.entries["fits"].iloc[0]]
        return close.loc[close["cost_usd"].idxmin()]


def fits_memory(summary: pd.DataFrame) -> pd.Series:
    """Tell for each row whether its layout fits GPU memory. Workloads other than training always fit."""
    return summary["fits_memory"].ne(False) if "fits_memory" in summary else pd.Series(True, summary.index)


def name_of(row: Any, keys: list[str]) -> str:
    """Name a row of a summary by its values of these keys."""
    words = [setting_in_words(key, row[key]) for key in keys if pd.notna(row[key]) and row[key] != DEFAULT_CASE]
    return ", ".join(shortened(printable(word), _LONGEST_NAME) for word in words if word)


def comparisons_in(results: Results) -> list[Comparison]:
    """Return a Comparison for each workload and set of faults in the results."""
    summary = results.summary()
    summary = summary[summary["seeds"] > 0]
    if summary.empty:
        return []
    keys = [key for key in ["case", *results.swept_keys] if key in summary and key not in ("workload.load", "seed")]
    conditions = [key for key in keys if key.startswith(("workload", "faults")) and summary[key].notna().all()]
    found = []
    for _, rows in summary.groupby(conditions, sort=False) if conditions else [((), summary)]:
        for metric in ("accepted_load", "step_time_s", "request_time_mean_s", "tokens_per_s", "completion_time_s"):
            if metric in rows and rows[metric].notna().any():
                own, rows = rows[rows[metric].notna()], rows[rows[metric].isna()]
                naming = [key for key in keys if key not in conditions]
                names = [name_of(row, naming) for _, row in own.iterrows()]
                fits = fits_memory(own)
                names = [
                    (name or "the network") + ("" if fit else f" ({DOES_NOT_FIT})")
                    for name, fit in zip(names, fits, strict=True)
                ]
                entries = own.assign(name=names, score=own[metric], fits=fits)
                is_rising = describe(metric).better == "lower"
                entries = entries.sort_values(["fits", "score"], ascending=[False, is_rising], kind="stable")
                found.append(Comparison(name_of(own.iloc[0], conditions), metric, entries.drop_duplicates(naming)))
    return found


def findings(results: Results, found: list[Comparison]) -> list[str]:
    """Return sentences that count the runs that were left out, and say what the first few comparisons show."""
    statuses = results.table["status"]
    sentences = [
        f"{count} of {len(statuses)} runs are {status}, and left out."
        for status, count in statuses.value_counts().items()
        if status != "ok"
    ]
    sentences += map(_in_words, found[:_MOST_COMPARISONS])
    if len(found) > _MOST_COMPARISONS:
        sentences.append(f"The table has {len(found) - _MOST_COMPARISONS} more comparisons.")
    return sentences


def _in_words(comparison: Comparison) -> str:
    fits = comparison.entries["fits"]
    text = _of_those_that_fit(comparison._replace(entries=comparison.entries[fits]), fits.all()) if fits.any() else ""
    if not fits.all():
        count = (~fits).sum()
        text += f" {count} of {len(fits)} {'does' if count == 1 else 'do'} not fit GPU memory, and cannot be run."
    return printable(f"{comparison.heading}: {text.strip()}" if comparison.heading else text.strip())


def _of_those_that_fit(comparison: Comparison, are_all: bool) -> str:
    entries, metric = comparison.entries, comparison.metric
    best, worst, value = entries.iloc[0], entries.iloc[-1], comparison.best_value

    def score(entry: Any) -> str:
        if metric == "accepted_load":
            return f"{entry['score']:.0%} of its links' rate"
        return quantity(metric, entry["score"])

    if len(entries) == 1:
        what = "highest accepted load" if metric == "accepted_load" else title(metric)
        text = f"The {what} is {score(best)}{'' if are_all else ', for ' + best['name']}."
        if best["busiest_links"]:
            text += f" The busiest links are {best['busiest_links']}."
    else:
        verb = "carries the most" if metric == "accepted_load" else f"has the shortest {title(metric)}"
        text = f"{best['name']} {verb}, {score(best)}, against {score(worst)} for {worst['name']}."
        if value["cost_usd"] < best["cost_usd"]:
            saving = f"{quantity('cost_usd', value['cost_usd'])}, not {quantity('cost_usd', best['cost_usd'])}"
            text += f" {value['name']} comes within {_CLOSE:.0%} for {saving}."
    for entry in [best] if len(entries) == 1 else [best, worst]:
        if isinstance(entry.get("congestion"), str) and entry["congestion"]:
            text += f" On {entry['name']}, {entry['congestion']}."
    if isinstance(best.get("limiting_stage"), str):
        text += f" The {'best one' if len(entries) > 1 else 'run'} is limited by {best['limiting_stage']}."
    return text
