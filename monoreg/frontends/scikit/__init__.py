"""The estimators and transformers of scikit-learn."""
