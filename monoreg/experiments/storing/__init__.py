"""What an `output_dir` holds: the record of each run, its files, and the reports."""
