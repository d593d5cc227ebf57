"""Learners over sparse features, behind one protocol."""
