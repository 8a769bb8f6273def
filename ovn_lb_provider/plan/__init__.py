"""The planner: from stored rows, a change and facts to the rows and statuses that follow."""
