# Clustering: which kinds of shopper are there?
source: ../data/shoppers.csv
model: kmeans
params:
  n_clusters: 3
