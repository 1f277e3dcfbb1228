"""Readies the Evidence about a user's estimator for being stored."""

from dataclasses import replace

from foldwise.core.evidence.evidence import Evidence
from foldwise.core.evidence.explanation import Explanation
from foldwise.core.experiment import Experiment
from foldwise.core.interpretation import Interpretation
from foldwise.core.models.estimators.rehearsal import require_same_scores
from foldwise.core.models.estimators.specs import first_estimator
from foldwise.core.user_code.importing import import_object
from foldwise.core.user_code.naming import names_code
from foldwise.core.user_code.storage import EstimatorFile


def require_portable(experiment: Experiment) -> None:
    """Refuse an estimator that can be cross-validated here, but that no other process could load."""
    if names_code(experiment.model):
        estimator = first_estimator(experiment, import_object(str(experiment.model), experiment.code))
        EstimatorFile.of(estimator, experiment.model_name).require_portable(experiment.model_name)


def ready_to_store(evidence: Evidence) -> Evidence:
    """Return the Evidence with its explanations computed, so that a report need not run the estimator.

    Refuse an estimator whose stored copy scores differently. Our own models need neither step.
    """
    own = evidence.model.own_estimator
    if own is None:
        return evidence
    own.file.require_portable(own.name)
    require_same_scores(own, evidence.model.encoding, evidence.sampled_rows)
    found = Interpretation(evidence)
    contrasts = {name: found.contrast(name) for name in found.effects}
    return replace(evidence, explanation=Explanation(tuple(found.importance), found.effects, contrasts))
