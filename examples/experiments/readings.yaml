# Decomposition: can two numbers stand for a machine's six readings?
source: ../data/machines.csv
model: pca
params:
  n_components: 2
