"""The metrics, figures and page template that the validation report and the runs share."""
