# Forecast: how much will each store sell in the next four weeks? The last rows of the table hold the
# planned prices, and no sales yet.
source: ../data/demand.csv
target: units
time: week
series: store
known: price
horizon: 4

# While `foldwise ui` runs: retrain on Monday mornings, forecast, and log the forecast. Once a week's
# sales are in, `foldwise monitor demand` shows its error. To see that now, run this file, copy
# data/demand_a_week_later.csv over data/demand.csv, and run it again.
schedule: "0 6 * * 1"
score:
  out: ../scores/demand.csv
