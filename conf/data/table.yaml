_target_: monoreg.data.io.own.read_table
path: ???             # CSV or TSV (also .gz, .bz2, .xz, .zip), Parquet or Excel
target: ???
increasing: []
decreasing: []
ordered: null         # {grade: [A, B, C]}: the score rises along each list
positive_class: null  # the class that the constraints are about; required for text labels
task: auto            # or classification, regression
drop: []              # columns to leave out
text: []              # columns to read as labels although they look like numbers
decimal: null         # "." or ",", for a file whose numbers do not tell
dates: null           # day_first, month_first or year_first, for a file whose dates do not tell
encoding: null        # for text that is not UTF-8, UTF-16 or Windows-1252
sheet: null           # for a workbook in which several sheets have the columns
missing: []           # further marks for a missing value, such as -999
validation: 0.16
test: 0.2
seed: 0
