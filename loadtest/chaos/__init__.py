"""The parts of the fault run: callers, faults and the audit."""
