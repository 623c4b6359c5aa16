"""The job of auditing: the measures, and the cohorts of models that they are taken of."""
