"""Each placement's pool in the store: a hidden group whose log holds a sample of the other groups' outcomes."""
