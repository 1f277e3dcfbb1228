# Classification: which customers will leave? Paths are relative to this file.
source: ../data/customers.csv
target: churned
# The best readable model, picked inside the folds. The summary says which, and why.
model: auto

# While `foldwise ui` runs: retrain on Monday mornings if anything has changed, and keep the
# champion's scores for the new customers up to date.
schedule: "0 6 * * 1"
timezone: UTC
score:
  source: ../data/new_customers.csv
  out: ../scores/churn.csv
