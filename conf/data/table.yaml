_target_: monoreg.data.io.own.read_table
path: ???             # CSV or TSV (also .gz, .bz2, .xz, .zip), Excel, Parquet or a folder of it
target: ???
increasing: []
decreasing: []
ordered: null         # {grade: [A, B, C]}: the score rises along each list
valley: []            # the score falls and then rises
peak: []              # the score rises and then falls
convex: []            # the slope never falls, on the column's training range
concave: []           # the slope never rises: diminishing returns
special: null         # {late: [96, 98]}: codes that stand outside a column's order
derived: null         # {burden: loan / income}: columns that the model computes
positive_class: null  # the class that the constraints are about; required for text labels
classes: null         # [low, mid, high]: ordered classes, lowest first
loss: null            # of a regression: squared, absolute, quantile, poisson, gamma or tweedie
quantile: null        # for loss=quantile: 0.9, or [0.1, 0.5, 0.9]
power: null           # for loss=tweedie: between 1 and 2
exposure: null        # the column that the prediction is proportional to
weight: null          # the column of row weights
task: auto            # or classification, regression
drop: []              # columns to leave out
text: []              # columns to read as labels although they look like numbers
numbers: []           # columns of numbers that have leading zeros, and so look like codes
decimal: null         # "." or ",", for a file whose numbers do not tell
dates: null           # day_first, month_first or year_first, for a file whose dates do not tell
first_year: null      # the earliest year that two digits stand for, where they do not tell
encoding: null        # for text that is not UTF-8, UTF-16 or Windows-1252
sheet: null           # for a workbook in which several sheets have the columns
missing: []           # further marks for a missing value, such as -999
skip_rows: []         # the numbers of rows that are no data
keep_rows: []         # the numbers of rows that are data although they look like totals
groups: null          # rows that share this column's value stay in one split
time: null            # the latest rows by this column are the test rows
sample_rows: null     # a folder with more rows is streamed; by default 10 million cells' worth
validation: 0.16
test: 0.2
seed: 0
