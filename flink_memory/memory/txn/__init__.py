"""The commit protocol: transactions, the journal, and its way to the store."""
