"""Skill and time of the readable models, beside gradient boosting and the Explainable Boosting Machine."""
