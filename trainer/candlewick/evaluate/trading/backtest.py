"""Trades on each model's signals, and says whether that beat holding every stock."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from candlewick.evaluate import loading
from candlewick.evaluate.config import BacktestConfig, moment_after
from candlewick.evaluate.model import Model
from candlewick.evaluate.records import save_json
from candlewick.evaluate.results import SIGNIFICANCE
from candlewick.evaluate.store import Store, check_folder, file_name
from candlewick.evaluate.trading.long_short import simulate_long_short
from candlewick.evaluate.trading.market import Market, index_returns
from candlewick.evaluate.trading.performance import LongShort, Performance, Period
from candlewick.evaluate.trading.ranking import Ranking, judge_ranking
from candlewick.evaluate.trading.signals import forecast_signals, read_signals, signal_table
from candlewick.evaluate.trading.strategy import Ledger, simulate
from candlewick.forecast.sources import Source
from candlewick.model.covariates import Covariate
from candlewick.outputs import save_table
from candlewick.windows.covariates import check_data, held_by, reading
from candlewick.windows.significance import Estimate
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare.inspection import is_prepared
from candlewick_data.read import read_candles
from candlewick_data.read.config import ReadConfig, spelling
from candlewick_data.settings import build_settings

RESULTS = "backtest.json"
BASKET = "the equal-weight basket"
INDEX = "the index"


@dataclass
class Backtest:
    """The results of `backtest`, as backtest.json holds them."""

    warnings: list[str]
    scope: str
    verdict: list[str]
    models: dict[str, Performance]
    timestamps: list[str]
    benchmarks: dict[str, list[float]]  # their equity
    settings: dict[str, Any]
    benchmark_sharpes: dict[str, Estimate] = field(default_factory=dict)

    @property
    def rankings(self) -> dict[str, Ranking]:
        """The quantile returns and correlations of each model that has signals for enough stocks."""
        return {name: each.ranking for name, each in self.models.items() if each.ranking}


def backtest(
    data: Source,
    models: loading.Specs,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    index: Source | None = None,
) -> Backtest:
    """Trades on the signals of each model or table. Signals, trades and results are saved in `out`."""
    config = build_settings(BacktestConfig, settings or {})
    out = Path(out)
    specs = loading.named(models)
    if not specs:
        raise CandlewickError("There is nothing to backtest. Give a model or a table of signals.")
    sources = [] if isinstance(data, pd.DataFrame) else [data] if isinstance(data, str | Path) else data
    check_folder(out, sources)
    if any(is_prepared(str(source)) for source in sources):
        raise CandlewickError("Shards are cleaned, and cleaning looks ahead. Give the candle files instead.")
    tables = {name: Path(str(spec)) for name, spec in specs.items() if loading.is_table(spec)}
    loaded = loading.load_models({name: spec for name, spec in specs.items() if name not in tables}, config)
    covariates = loading.covariates_of(loaded)
    config.cleaning = loading.study_rules(loaded, settings)
    market = _read_market(data, config, covariates)
    signals = {name: read_signals(file, market) for name, file in tables.items()}
    bars = _trading_bars(market, loaded, signals, config)
    times = market.times[bars]
    benchmarks = _benchmarks(market, bars, index, config)
    warnings = [
        *loading.training_warnings(
            loaded, int(times.view(np.int64)[0]), [market.zone] if market.zone else []
        ),
        *loading.rule_warnings(loaded),
        *_data_warnings(market, bars),
    ]
    for model in loaded:
        signals[model.name] = forecast_signals(Store(out, model), market, bars, config)
        file = out / "signals" / f"{file_name(model.name)}.parquet"
        save_table(signal_table(signals[model.name], market), file)

    years = (market.times[-1] - market.times[0]) / np.timedelta64(1, "D") / 365.25
    period = Period(times, float((len(market.times) - 1) / years), config.seed)
    performances = {}
    rivals = dict(benchmarks)
    for name in specs:
        if name in tables:
            warnings.append(
                f"{name} is a table, so its training dates are unknown, and may overlap this test."
            )
        warnings += _signal_warnings(name, signals[name], market, bars, config.strategy.top)
        ledger = simulate(market, signals[name], bars, config.strategy, config.random_runs, config.seed)
        long_short = simulate_long_short(market, signals[name], bars, config, period.bars_per_year)
        ranking = judge_ranking(signals[name], market, bars, config.horizon, config.long_short.quantiles)
        performances[name] = period.performance(ledger, long_short, rivals, ranking)
        if ledger.trades.any():
            rivals[name] = ledger.returns[:, 0]
        for folder, each in (("trades", ledger), ("trades/long-short", long_short)):
            save_table(_trades(each, market, bars), out / folder / f"{file_name(name)}.csv")

    rules = config.strategy
    results = Backtest(
        warnings=warnings,
        scope=(
            f"The top {rules.top} of {len(market.symbols):,} stocks over {len(bars):,} bars, from "
            f"{pd.Timestamp(times[0]):%Y-%m-%d} to {pd.Timestamp(times[-1]):%Y-%m-%d}, swapping up to "
            f"{rules.drop} a bar and paying {rules.cost:.2%} a trade."
        ),
        verdict=[sentence for name, each in performances.items() for sentence in _verdict(name, each)],
        models=performances,
        timestamps=np.datetime_as_string(times, "s").tolist(),
        benchmarks={name: (1 + returns).cumprod().tolist() for name, returns in benchmarks.items()},
        settings=asdict(config),
        benchmark_sharpes={name: period.sharpe(returns) for name, returns in benchmarks.items()},
    )
    save_json(results, out / RESULTS)
    return results


def check_backtest(data: Source, models: list[Model], config: BacktestConfig, index: Source | None) -> None:
    """Refuses the data that `backtest` would, for a caller that has long work to do before that."""
    market = _read_market(data, config, loading.covariates_of(models))
    _benchmarks(market, _trading_bars(market, models, {}, config), index, config)


def _read_market(data: Source, config: BacktestConfig, covariates: list[Covariate]) -> Market:
    candles = read_candles(data, **asdict(reading(covariates, config.read)))
    check_data(covariates, held_by(candles))
    market = Market.of(candles, config.cleaning, config.read.skip_unreadable)
    if config.strategy.top >= len(market.symbols):
        raise CandlewickError(
            f"Holding the top {config.strategy.top} of {len(market.symbols)} stocks chooses nothing. "
            "Set a smaller strategy.top."
        )
    return market


def _benchmarks(
    market: Market, bars: range, index: Source | None, config: BacktestConfig
) -> dict[str, Floats]:
    benchmarks = {BASKET: market.basket(bars)}
    if index is not None:
        candles = _read_index(index, config.read)
        benchmarks[INDEX] = index_returns(candles, market.times[bars], config.cleaning, market.zone)
    return benchmarks


def _read_index(index: Source, read: ReadConfig) -> pd.DataFrame:
    """It may come from another vendor than the stocks, so it takes their settings only if it needs them."""
    written = spelling(asdict(read))
    for settings in ({"timezone": read.timezone}, written):
        with suppress(CandlewickError):
            return read_candles(index, **settings)
    return read_candles(index, columns=read.columns, **written)


def _trading_bars(
    market: Market, loaded: list[Model], tables: Mapping[str, Floats], config: BacktestConfig
) -> range:
    """From `since`, or else from the end of training, but not before every model can have a signal."""
    since, until = config.period
    if not config.since:
        since = max([since, *(moment_after(model.fitted_until) for model in loaded if model.fitted_until)])
    reached = np.maximum.accumulate(market.times.view(np.int64))  # wall time steps back in a repeated hour
    start, stop = np.searchsorted(reached, [since, until]).tolist()
    ready = [np.isfinite(signals).any(axis=1) for signals in tables.values()]
    if loaded:
        ready.append((np.isfinite(market.opens).cumsum(axis=0) >= config.fewest_bars).any(axis=1))
    for flags in ready:
        rows = np.flatnonzero(flags).tolist()
        start, stop = (max(start, rows[0] + 1), min(stop, rows[-1] + 2)) if len(rows) else (0, 0)
    if stop - start < 2:
        raise CandlewickError(
            f"There is no period to trade in: the data ends on {pd.Timestamp(market.times[-1]):%Y-%m-%d}. "
            f"Trading starts after {config.fewest_bars} bars of context, on `since` or else when the models' "
            "training ends. Give later or longer data, or set an earlier `since` or a shorter `context`."
        )
    if any(each.known for each in loading.covariates_of(loaded)):
        market.check_unbroken(slice(start, stop + config.horizon))
    return range(start, stop)


def _trades(ledger: Ledger, market: Market, bars: range) -> pd.DataFrame:
    rows, stocks = np.nonzero(ledger.trades)
    values = ledger.trades[rows, stocks]
    at = (rows + bars.start, stocks)
    scales = [market.scale(int(bar), int(stock)) for bar, stock in zip(*at, strict=True)]
    return pd.DataFrame(
        {
            "timestamp": market.times[at[0]],
            "symbol": pd.Index(market.symbols)[stocks],
            "side": np.where(values > 0, "buy", "sell"),
            "price": np.where(market.ended[at], market.closes[at], market.opens[at]) * scales,
            "value": np.abs(values),
        }
    )


def _data_warnings(market: Market, bars: range) -> Iterator[str]:
    yield from (f"Skipped. {reason}" for reason in market.skipped)
    kinds: dict[str, list[Iterable[int]]] = {
        "Unadjusted splits, which count as no gain or loss": [each.splits for each in market.findings],
        "Bad ticks, in which a stock keeps its last price": [each.bad_ticks for each in market.findings],
        "Opens far from the close before, which show no sign of a split and count as gains and losses": [
            each.real_jumps for each in market.findings
        ],
    }
    for kind, by_stock in kinds.items():
        if found := [(bar, stock) for stock, own in enumerate(by_stock) for bar in own if bar in bars]:
            bar, stock = min(found)
            example = f"{market.symbols[stock]} on {pd.Timestamp(market.times[bar]):%Y-%m-%d}"
            yield f"{kind}: {len(found):,}, as for {example}."


def _signal_warnings(name: str, signals: Floats, market: Market, bars: range, top: int) -> Iterator[str]:
    """What would leave the result to cash or to the order of the symbols, not to the model."""
    known = pd.DataFrame(signals[bars.start - 1 : bars.stop - 1])
    if len(left_out := np.flatnonzero(market.trading[bars].any(axis=0) & known.isna().all().to_numpy())):
        yield (
            f"{name} has no signal for {len(left_out):,} of the stocks in the basket, such as "
            f"{market.symbols[left_out[0]]}. Check their symbols, and that they have a full context."
        )
    if idle := int(((known.count(axis=1) <= top) | (known.min(axis=1) == known.max(axis=1))).sum()):
        yield (
            f"{name} chooses nothing on {idle:,} of {len(bars):,} bars: its signals are all equal there, "
            f"or no more than the {top} that are held."
        )


def _verdict(name: str, performance: Performance) -> Iterator[str]:
    if not performance.against:
        yield (
            f"{name} made no trade, so there is no verdict. No stock with a signal could be bought at the "
            "next open: each had no bar or no volume, or was locked."
        )
        return
    for benchmark, excess in performance.against.items():
        gain = excess.annual_return
        evidence = _in_words(gain)
        if math.isnan(gain.p):
            yield f"The period is too short to tell {name} from {benchmark} ({evidence})."
        elif gain.p >= SIGNIFICANCE:
            yield f"The data cannot tell {name} from {benchmark} ({evidence})."
        else:
            yield f"{name} {'beat' if gain.value > 0 else 'lost to'} {benchmark} ({evidence})."
    if performance.long_short:
        yield _long_short_verdict(name, performance.long_short)
    luck = performance.random_signals
    as_good = round(luck.p * (luck.runs + 1)) - 1
    yield f"Random signals did at least as well as {name} in {as_good} of {luck.runs} runs."


def _long_short_verdict(name: str, earned: LongShort) -> str:
    gain = earned.annual_return
    if not earned.equity[-1]:
        return f"Long and short, {name} lost all its capital."
    if math.isnan(gain.p):
        return f"The period is too short to judge {name} long and short ({_in_words(gain)})."
    if gain.p >= SIGNIFICANCE:
        return f"The data cannot tell {name}, long and short, from cash ({_in_words(gain)})."
    return f"Long and short, {name} {'gained' if gain.value > 0 else 'lost'} after costs ({_in_words(gain)})."


def _in_words(gain: Estimate) -> str:
    interval = "" if math.isnan(gain.p) else f", 95% interval {gain.low:+.1%} to {gain.high:+.1%}"
    return f"{gain.value:+.1%} a year{interval}"
