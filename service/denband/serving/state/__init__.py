"""What the store holds: one module for each kind of record, with the operations on it."""
