_target_: monoreg.data.io.own.read_table
path: ???             # CSV or TSV (also .gz, .bz2, .xz, .zip), or Parquet
target: ???
increasing: []
decreasing: []
ordered: null         # {grade: [A, B, C]}: the score rises along each list
positive_class: null  # the class that the constraints are about; required for text labels
task: auto            # or classification, regression
drop: []              # columns to leave out
text: []              # columns to read as labels although they look like numbers
decimal: null         # "." or ",", for a file whose numbers do not tell
validation: 0.16
test: 0.2
seed: 0
