"""From terms to crosses: the products of an arm's features with the context's, which the sparse learner weighs."""
