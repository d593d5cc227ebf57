"""A request's JSON as sparse terms: checked, encoded and ready to store. Nothing here learns."""
