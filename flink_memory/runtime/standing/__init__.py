"""Where a job's memory stands in its inputs, as the store keeps it, and what that allows a start to do."""
