"""The `Model` of every policy: the dense learner for plain lists, and the sparse one for all else."""
