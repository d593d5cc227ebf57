"""`denband-auto` for ids, named features and context. docs/algorithm.md explains it."""
