# Regression: what is a house worth? The penalty is chosen inside each fold.
source: ../data/houses.csv
target: price
model: ridge
params:
  alpha: auto

# While `foldwise ui` runs: retrain whenever the file changes.
watch: true
