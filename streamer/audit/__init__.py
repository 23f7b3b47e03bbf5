"""`posedrift audit`: the worst case over all attacks, by a fixed protocol."""
