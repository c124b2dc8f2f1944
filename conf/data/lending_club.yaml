_target_: monoreg.data.datasets.benchmarks.lending_club
increasing: [pub_rec_bankruptcies, dti]
decreasing: [annual_inc]
ordered:
  grade: [A, B, C, D, E, F, G]
  emp_length:
    [10+ years, 9 years, 8 years, 7 years, 6 years, 5 years, 4 years, 3 years, 2 years, 1 year, < 1 year]
seed: 0
