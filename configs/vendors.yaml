# What vendors call things. Names are compared without case, accents, spaces, punctuation or a unit in
# brackets. Where a file has several names of one row, the earliest wins. `*` stands for any letters.
columns:
  timestamp: [open time, time open, candle date time utc,
    timestamp, timestamps, datetime, ts event, window start, time period start,
    start time, gmt time, local time, date, trade date, trading date, trade time, date and time, bob, eob,
    日期, 交易日期, 交易时间, 日付, 日時, 날짜, 일자, datum, fecha, data, tarih, дата, dtyyyymmdd, trad dt,
    time, 时间, 時間, t, ts, unix, unix timestamp, unix time, epoch, start, begin, period, day, dt,
    "timestamp*", "datetime*", "date*", "time*", close time, index, index level 0, unnamed 0, ""]
  # The time of day, where it has a column of its own.
  time: [time, 时间, 時間, 時刻, uhrzeit, zeit, hora, heure, время, minute]
  symbol: [symbol, ticker, ts code, code, tckr symb, instrument, pair, sym, stock code, order book id,
    security id, secid, contract, item id, 股票代码, 证券代码, 代码, 銘柄コード, コード, 종목코드, isin, permno,
    stock, asset, name, instrument id]
  # Tells apart the securities that one symbol has, as NSE lists a share and its bonds.
  suffix: [series, scty srs]
  frequency: [interval, timeframe, frequency, freq, resolution, granularity, bar size]
  # Beside a `first`, Tehran's `open` is the previous close.
  open: [first, open, open price, opening price, price open, o, px open, opn pric, 开盘, 开盘价, 開盤價, 始値, 시가,
    eröffnung, eröffnungskurs, erster, ouverture, ouv, apertura, abertura, otwarcie, открытие, откр,
    mid o, mid open, bid o, bid open, open bid, adj open]
  high: [high, high price, highest price, price high, h, px high, hgh pric, max, highest, 最高, 最高价, 最高價, 高値,
    고가, hoch, tageshoch, höchst, höchstkurs, plus haut, haut, máximo, máxima, massimo, najwyższy, максимум, макс,
    mid h, mid high, bid h, bid high, high bid, adj high]
  low: [low, low price, lowest price, price low, l, px low, lw pric, min, lowest, 最低, 最低价, 最低價, 安値,
    저가, tief, tagestief, tiefst, tiefstkurs, plus bas, bas, mínimo, mínima, minimo, najniższy, минимум, мин,
    mid l, mid low, bid l, bid low, low bid, adj low]
  close: [close, close price, closing price, price close, close last, c, px last, cls pric, 收盘, 收盘价, 收盤價, 終値,
    종가, schluss, schlusskurs, zuletzt, clôture, dernier, cierre, último, fechamento, chiusura, zamknięcie,
    закрытие, цена, mid c, mid close, bid c, bid close, close bid, last, last price, ltp, trade price, price, settle,
    adj close]
  volume: [volume, tick vol, tick volume, vol, v, real volume, base volume, volume from, volume traded, total volume, px volume,
    shares traded, total traded quantity, tottrdqty, ttl tradg vol, ttl trd qnty,
    candle acc trade volume, no of shares, traded quantity, qty, quantity,
    成交量, 成交股數, 出来高, 거래량, stücke, stuecke, volumen, wolumen, объем, "volume*"]
  amount: [amount, quote volume, quote asset volume, volume to, traded value, total turnover, turnover, value,
    money, tottrdval, ttl trf val, traded amount, 成交额, 成交金额, 成交金額, 売買代金, 거래대금, umsatz,
    volume usdt, volume usd, vol ccy quote, candle acc trade price]

# The possible orders of the prices in a file without a header. The first whose highs and lows enclose
# the other prices is taken. The volume is the next column that is no price, and the amount a later one
# that is volume times price.
price_orders:
  - [open, high, low, close]
  - [open, close, high, low]  # Bitfinex, KuCoin
  - [low, high, open, close]  # Coinbase

# The columns after the prices where bars without trades cannot show them, by a file's number of columns.
idle_layouts:
  12: [volume, end, amount]  # Binance
  8: [mean, volume]  # Kraken's API

# Suffixes of the ordinary share, which moves between them. They are left off its symbol.
plain_suffixes: [EQ, BE, BZ]

# How the names of the months start, without accents.
months:
  1: [jan, ene, gen]
  2: [feb, fev]
  3: [mar, mrz]
  4: [apr, avr, abr]
  5: [may, mai, mag]
  6: [jun, juin, giu]
  7: [jul, juil, lug]
  8: [aug, aou, ago]
  9: [sep, set]
  10: [oct, okt, ott, out]
  11: [nov]
  12: [dec, dez, dic]

# Cells that hold no value.
blanks: ["", "-", "--", "—", "–", ".", "null", "none", "nan", "nat", "n/a", "na", "#n/a", "n.a.", "<na>", '\n',
  "#div/0!", "#value!", "#ref!", "#num!", "#null!"]

# Words in the time column that mark a row as a summary of the others.
summaries: [total, totals, grand total, sum, average, mean, highest, lowest, 合计, 合計]

# Folder names that say the asset class.
asset_classes:
  stock: [stocks, equity, equities]
  etf: [etfs]
  index: [indices, indexes]
  futures: [future]
  forex: [fx]
  crypto: [cryptocurrency]
  bond: [bonds]
  commodity: [commodities]
  fund: [funds]
  option: [options]

# Parts of a path that say only how a series is cut into files.
packagings: [daily/klines, monthly/klines]  # Binance

# File names that say nothing about the series, which is then named after its folder.
plain_names: [data, trade, trades, bars, candles, klines, ohlc, ohlcv, prices, history, export]
