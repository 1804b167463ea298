"""From each side's turns to rows, and from rows to text."""

from typing import Any

import numpy as np
from cases import IDLE_PAIR
from ceiling import step_gflop
from turns import Result
from work import Work

Row = dict[str, Any]


def side_rows(results: dict[str, Result], work: Work, warm_up: int, gflops: float) -> list[Row]:
    """Times and tokens are for one step, or one rollout. A ratio is a peer's over ours."""
    turns = {
        name: {key: np.array(v[warm_up:]) for key, v in result.items() if isinstance(v, list)}
        for name, result in results.items()
    }
    rows, units, ours = {}, work.steps or 1, turns.get("fgrpo")
    for name, side in turns.items():
        row = rows[name] = {
            "side": name,
            "seconds": _spread(side["seconds"] / units),
            "prompt_tokens": side["prompt_tokens"].mean() / units,
            "tokens": side["tokens"].mean() / units,
            "peak_gb": results[name]["peak_gb"],
        }
        if "active_groups" in side:
            row["active_groups"] = side["active_groups"].mean()
        if "active_groups" in side and work.episode_turns == 1:
            lengths = (row[key] / work.prompts / work.n for key in ("prompt_tokens", "tokens"))
            gflop = step_gflop(work, *lengths, row["active_groups"])
            row["ceiling_gflops"] = gflops
            row["ceiling_share"] = gflop / gflops / (side["seconds"].mean() / units)
        if ours and not name.startswith("fgrpo"):
            ratios = side["seconds"] / ours["seconds"]
            row["ratio"] = _spread(ratios)
            row["ratio_a_token"] = _spread(ratios * ours["tokens"] / side["tokens"])
            row["memory_share"] = results["fgrpo"]["peak_gb"] / row["peak_gb"]
    if ours and all(name in turns for name in IDLE_PAIR):
        skipping, no_idle = (turns[name]["seconds"] for name in IDLE_PAIR)
        unskipped = ours["seconds"] + no_idle - skipping
        rows["fgrpo"]["idle_gain"] = _spread(unskipped / ours["seconds"])
        if "trl" in turns:
            rows["trl"]["ratio_without_skipping"] = _spread(turns["trl"]["seconds"] / unskipped)
    return list(rows.values())


def _spread(values: np.ndarray) -> dict[str, float]:
    return {"median": float(np.median(values)), "low": values.min(), "high": values.max()}


_PHRASES = {
    "skipped": "not run: {}",
    "seconds": "{} s",
    "prompt_tokens": "{:,.0f} prompt tokens",
    "tokens": "{:,.0f} response tokens",
    "peak_gb": "{:.2f} GB",
}
_FINDINGS = {
    "ratio": "fgrpo is {} times as fast",
    "ratio_a_token": "{} times for each response token",
    "ratio_without_skipping": "{} times without skipping idle groups",
    "memory_share": "in {:.0%} of this memory",
    "active_groups": "{:.0%} of groups active",
    "ceiling_share": "{:.0%} of the ceiling",
    "ceiling_gflops": "which is {:.0f} GFLOP/s",
    "idle_gain": "skipping idle groups gains {} times",
    "time_growth": "{:.1f} times the time",
    "memory_growth": "{:.2f} times the memory",
    "all_logits_gb": "all its logits would take {:.1f} GB",
    "group_mask_gb": "a mask over the group {:.1f} GB",
}


def as_text(row: Row) -> str:
    def words(phrases: dict[str, str]) -> str:
        return ", ".join(text.format(_shown(k, row[k])) for k, text in phrases.items() if k in row)

    lines = [f"{row['benchmark']:<15} {row['side']:<15} {words(_PHRASES)}", words(_FINDINGS)]
    return f"\n{'':32}".join(filter(None, lines))


def _shown(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return "{median:.3g} [{low:.3g}, {high:.3g}]".format(**value)
    return f"{value:.3g}" if key == "seconds" else value
