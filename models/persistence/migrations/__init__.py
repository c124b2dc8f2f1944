"""What is known of earlier formats of the model file. No other code knows their layouts."""
