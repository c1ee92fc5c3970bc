"""Real devices, which cost money: the job ledger, the budget and the plan."""
