"""The four tasks: their metrics, predictions and residuals."""

from foldwise.core.tasks.classification import Classification
from foldwise.core.tasks.clustering import Clustering
from foldwise.core.tasks.decomposition import Decomposition
from foldwise.core.tasks.regression import Regression

REGRESSION = Regression()
CLASSIFICATION = Classification()
CLUSTERING = Clustering()
DECOMPOSITION = Decomposition()
