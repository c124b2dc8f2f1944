_target_: monoreg.data.datasets.benchmarks.loan_amount
increasing: [emp_length, annual_income, account_never_delinq_percent]
decreasing:
  - debt_to_income
  - current_accounts_delinq
  - num_historical_failed_to_pay
  - num_collections_last_12m
  - total_collection_amount_ever
  - num_accounts_120d_past_due
  - num_accounts_30d_past_due
  - public_record_bankrupt
seed: 0
